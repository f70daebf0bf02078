"""The settings of graphs and of diffusion on them."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from parcelle.core.config import OpenShare, Section, Unread

KERNEL_KEYS = {"ppr": "alpha", "heat": "time", "random_walk": "decay"}
"""The one number that shapes each kernel."""

Hops = Annotated[int, Field(ge=1, le=200)]
Time = Annotated[float, Field(gt=0, le=50)]


class DensityConfig(Section):
    density: OpenShare = 0.2
    """The share of each region's connections, the strongest, that become edges."""


class KernelConfig(DensityConfig):
    kernel: Literal["ppr", "heat", "random_walk"] = "ppr"
    """The diffusion kernel. `ppr` is personalised PageRank."""
    hops: Hops = 8
    """The highest power in the kernel's series."""
    alpha: OpenShare = 0.15
    """The restart probability α of `ppr`."""
    decay: OpenShare = 0.5
    """The decay λ of `random_walk`."""
    time: Time = 2.0
    """The diffusion time t of `heat`."""

    def unread(self) -> Unread:
        return {key: ("graph.kernel",) for kernel, key in KERNEL_KEYS.items() if kernel != self.kernel}


class GraphConfig(KernelConfig):
    structure: Literal["graph", "hypergraph"] = "graph"
    """Whether regions are joined in pairs or in groups."""
    neighbours: PositiveInt = 10
    """How many other regions are in each region's hyperedge."""
    threshold: Literal["region", "scan"] = "region"
    """Whether edges are the strongest connections of each region, or of the whole scan, which makes hubs."""
    weights: Literal["binary", "strength"] = "binary"
    """With `strength`, walks and convolutions weigh each edge by its connection, and drop it if that is negative."""

    def unread(self) -> Unread:
        others = ["neighbours"] if self.structure == "graph" else ["density", "threshold", "weights"]
        return super().unread() | dict.fromkeys(others, ("graph.structure",))
