"""The figures of a pattern over connections. They run from blue to red, which colour-blind readers can tell apart."""

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from parcelle.evaluation.anatomy import Anatomy
from parcelle.report.figures import new_figure, styled
from parcelle.report.text import short

CONNECTIONS_DRAWN = 50
# With under 50 steps, matplotlib draws a colour bar as shapes and not as pixels.
_COLOURS = matplotlib.colormaps["RdBu_r"].resampled(41)


@styled
def glass_brain(anatomy: Anatomy) -> Figure:
    """The strongest connections between regions that have a place. A region grows with its share of them."""
    from nilearn.plotting import plot_connectome  # Slow to import, and many reports draw no brain.

    assert anatomy.geometry
    figure, strongest = new_figure(10, 3.2, "none"), anatomy.strongest_placed(CONNECTIONS_DRAWN)
    reach, degree = np.abs(strongest).max() or 1, np.count_nonzero(strongest, axis=1)
    if len(ends := np.flatnonzero(degree)):
        plot_connectome(
            strongest[np.ix_(ends, ends)],
            anatomy.geometry.centres[ends],
            node_color="#374151",
            node_size=8 + 52 * degree[ends] / degree.max(),
            edge_cmap=_COLOURS,
            edge_vmin=-reach,
            edge_vmax=reach,
            edge_kwargs={"linewidth": 1.5},
            display_mode="lzr",
            figure=figure,
            axes=(0, 0.04, 0.88, 0.94),
            colorbar=False,
        )
    scale = ScalarMappable(Normalize(-reach, reach), _COLOURS)
    figure.colorbar(scale, figure.add_axes((0.9, 0.12, 0.012, 0.76)), label=_meaning(anatomy))
    return figure


@styled
def regions_and_networks(anatomy: Anatomy) -> Figure:
    figure, means = new_figure(10, 4.2), anatomy.networks
    bars, axes = figure.subplots(1, 2, width_ratios=(2, 3))
    _strongest_regions(bars, anatomy.regions)
    # nilearn's plot_matrix would embed pixels. These cells stay shapes.
    reach, places = np.abs(means.fillna(0)).to_numpy().max() or 1, np.arange(len(means))
    cells = axes.pcolormesh(places, places, means.to_numpy(), cmap=_COLOURS, vmin=-reach, vmax=reach)
    axes.set_xticks(places, means.columns, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(places, means.index)
    axes.set(title="Networks", aspect="equal", ylim=(len(means) - 0.5, -0.5))
    figure.colorbar(cells, ax=axes, label="mean correlation with the score")
    return figure


@styled
def regions_and_connections(anatomy: Anatomy) -> Figure:
    """For an atlas with no geometry."""
    figure, matrix = new_figure(10, 3.8), anatomy.pattern.matrix
    bars, axes = figure.subplots(1, 2)
    _strongest_regions(bars, anatomy.regions)
    reach, edge = np.abs(matrix).max() or 1, len(matrix) + 0.5
    image = axes.imshow(
        matrix, cmap=_COLOURS, vmin=-reach, vmax=reach, interpolation="none", extent=(0.5, edge, edge, 0.5)
    )
    axes.set(title="All connections", xlabel="region", ylabel="region")
    figure.colorbar(image, ax=axes, label=_meaning(anatomy))
    return figure


def _strongest_regions(axes: Axes, regions: pd.DataFrame) -> None:
    top = regions.head(15)
    axes.barh(range(len(top)), top["strength"])
    axes.axvline(regions["strength"].median(), color="black", linestyle=":", linewidth=1)
    axes.set_yticks(range(len(top)), [short(name) for name in top["region"]])
    axes.set(
        title="Strongest regions", xlabel="strength (dotted: the median region)", ylim=(len(top) - 0.4, -0.6)
    )


def _meaning(anatomy: Anatomy) -> str:
    return f"correlation with the score for {short(anatomy.pattern.towards, 16)}"
