"""The figures of a pattern over connections. They run from blue to red, which colour-blind readers can tell apart."""

import json
from importlib.util import find_spec
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.path import Path as Outline

from parcelle.atlases.geometry import Geometry
from parcelle.evaluation.anatomy import Anatomy
from parcelle.report.figures import panels, room_for, styled
from parcelle.report.text import short

CONNECTIONS_DRAWN = 50
# With under 50 steps, matplotlib draws a colour bar as shapes and not as pixels.
_COLOURS = matplotlib.colormaps["RdBu_r"].resampled(41)
_OUTLINE_TO_MNI = {"side": ((0.38, 0.38), (-108, -70)), "top": ((0.36, 0.37), (-71, -107))}
"""The scale and offset with which nilearn places its drawings."""


def glass_brain(anatomy: Anatomy) -> Figure:
    assert anatomy.geometry
    return connections_on_brain(anatomy.pattern.matrix, anatomy.geometry, _meaning(anatomy))


def strongest_placed(matrix: np.ndarray, geometry: Geometry) -> np.ndarray:
    """[N, N] with only the strongest of the connections between regions that have a place."""
    upper = np.triu(matrix * np.outer(geometry.placed, geometry.placed))
    upper.flat[np.argsort(-np.abs(upper), axis=None)[CONNECTIONS_DRAWN:]] = 0
    return upper + upper.T


@styled
def connections_on_brain(matrix: np.ndarray, geometry: Geometry, meaning: str) -> Figure:
    """The strongest connections of a matrix, in a glass brain. A region grows with its share of them."""
    figure, (*brains, bar) = panels(
        10, 3.2, (0, 0, 0, 0.2, 0.9), bottom=0.2, top=0.1, shares=(32, 24, 32, 1.2)
    )
    strongest = strongest_placed(matrix, geometry)
    reach, degree = np.abs(strongest).max() or 1, np.count_nonzero(strongest, axis=1)
    centres, pairs = geometry.centres, np.argwhere(np.triu(strongest))
    pairs = pairs[np.argsort(np.abs(strongest[*pairs.T]))]  # The strongest lie on top.
    left = centres[:, 0] < 0
    views = (("side", [1, 2], left), ("top", [0, 1], degree > 0), ("side", [1, 2], ~left))
    for axes, (view, plane, visible) in zip(brains, views, strict=True):
        axes.set_aspect("equal")
        axes.set_axis_off()
        _draw_outline(axes, view)
        inside, ends = pairs[visible[pairs].all(axis=1)], visible & (degree > 0)
        colours = _COLOURS(Normalize(-reach, reach)(strongest[*inside.T]))
        axes.add_collection(LineCollection(list(centres[inside][..., plane]), colors=colours, linewidths=1.5))
        across, up = centres[ends][:, plane].T
        axes.scatter(across, up, 8 + 52 * degree[ends] / (degree.max() or 1), "#374151", zorder=3)
    brains[0].invert_xaxis()  # The left side is seen from the left.
    for side, across in (("L", 0.1), ("R", 0.9)):
        brains[1].text(across, 0.95, side, transform=brains[1].transAxes, ha="center", fontsize=12)
    scale = ScalarMappable(Normalize(-reach, reach), _COLOURS)
    figure.colorbar(scale, bar, label=meaning)
    return figure


@styled
def regions_and_networks(anatomy: Anatomy) -> Figure:
    means = anatomy.networks
    figure, axes, bar = _beside_strongest_regions(anatomy.regions, room_for(means.index), bottom=0.9)
    figure.colorbar(network_cells(axes, means), bar, label="mean correlation with the score")
    return figure


def network_cells(axes: Axes, means: pd.DataFrame, least_reach: float = 0) -> ScalarMappable:
    """Draw a square table of networks, and return what its colour bar needs."""
    # nilearn's plot_matrix would embed pixels. These cells stay shapes.
    reach, places = max(np.abs(means.fillna(0)).to_numpy().max(), least_reach) or 1, np.arange(len(means))
    cells = axes.pcolormesh(places, places, means.to_numpy(), cmap=_COLOURS, vmin=-reach, vmax=reach)
    axes.set_xticks(places, means.columns, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(places, means.index)
    axes.set(title="Networks", aspect="equal", ylim=(len(means) - 0.5, -0.5))
    return cells


@styled
def regions_and_connections(anatomy: Anatomy) -> Figure:
    """For an atlas with no geometry."""
    matrix = anatomy.pattern.matrix
    figure, axes, bar = _beside_strongest_regions(anatomy.regions, 0.7, bottom=0.65)
    reach, edge = np.abs(matrix).max() or 1, len(matrix) + 0.5
    image = axes.imshow(
        matrix, cmap=_COLOURS, vmin=-reach, vmax=reach, interpolation="none", extent=(0.5, edge, edge, 0.5)
    )
    axes.set(title="All connections", xlabel="region", ylabel="region")
    figure.colorbar(image, bar, label=_meaning(anatomy))
    return figure


def _draw_outline(axes: Axes, view: str) -> None:
    """nilearn's drawing of the brain from the `side` or the `top`, in MNI millimetres.

    Its plotting module takes longer to import than the whole report to write, and draws each of some thousand strokes
    as an artist of its own. So its drawing is read here, and added as one.
    """
    package = find_spec("nilearn")
    assert package and package.origin
    file = Path(package.origin).with_name("plotting") / "glass_brain_files" / f"brain_schematics_{view}.json"
    lines, (scale, offset), outlines = json.loads(file.read_bytes())["paths"], _OUTLINE_TO_MNI[view], []
    for line in lines:
        strokes = [stroke["pts"] for stroke in line["items"]]
        # matplotlib's codes for a line and for curves of three and four points are 2, 3 and 4.
        codes = [code for points in strokes for code in (Outline.MOVETO, *[len(points)] * (len(points) - 1))]
        outlines.append(Outline(np.concatenate(strokes) * scale + offset, np.array(codes)))
    colours, widths = ([line[key] for line in lines] for key in ("edgecolor", "linewidth"))
    axes.add_collection(PathCollection(outlines, facecolors="none", edgecolors=colours, linewidths=widths))
    axes.margins(0.02)


def _beside_strongest_regions(regions: pd.DataFrame, gap: float, bottom: float) -> tuple[Figure, Axes, Axes]:
    """A figure of the strongest regions, with a square panel and one for its colour bar still to fill."""
    top, side = regions.head(15), 3.0
    names = [short(name) for name in top["region"]]
    margins = (min(room_for(names), 3.2), gap + 0.2, 0.15, 0.9)
    widths = (10 - sum(margins) - side - 0.12, side, 0.12)
    figure, (axes, square, bar) = panels(10, side + bottom + 0.3, margins, bottom, shares=widths)
    axes.barh(range(len(top)), top["strength"])
    axes.axvline(regions["strength"].median(), color="black", linestyle=":", linewidth=1)
    axes.set_yticks(range(len(top)), names)
    axes.set(title="Strongest regions", xlabel="root mean square r\n(dotted: the median region)")
    axes.set_ylim(len(top) - 0.4, -0.6)
    return figure, square, bar


def _meaning(anatomy: Anatomy) -> str:
    return f"correlation with the score for {short(anatomy.pattern.towards, 16)}"
