"""The style that all figures share, and their form as SVG."""

import io
import warnings
from collections.abc import Iterable, Sequence
from typing import Any
from unicodedata import east_asian_width

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from parcelle.core.wording import printable

COLOURS = ("#0b5cad", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b7280", "#332288")
"""Distinct under the common kinds of colour blindness. Plots cycle through them."""
DARK_GREY, LIGHT_GREY = COLOURS[6], "#9aa3af"

_STYLE: Any = {
    # Labels are often the user's: a site named $x$ is not a formula.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "parcelle",
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "axes.titley": 1.0,  # Or else every label is measured again, to keep the title clear of it.
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": DARK_GREY,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}
styled = matplotlib.rc_context(_STYLE)
"""A decorator for each function that returns a figure. The caller's own matplotlib settings stay as they are."""


class _NotebookFigure(Figure):
    """IPython shows a plain figure only once pyplot is in use."""

    def _repr_png_(self) -> bytes:
        self.savefig(drawn := io.BytesIO(), format="png", dpi=100)
        return drawn.getvalue()


def new_figure(width: float = 9, height: float = 3.6) -> Figure:
    """A figure that lays itself out. Sizes are in inches.

    Give an artist of thousands of points `rasterized=True`, to keep the page small.
    """
    return _NotebookFigure(figsize=(width, height), layout="constrained")


def panels(
    width: float,
    height: float,
    margins: Sequence[float],
    bottom: float = 0.5,
    top: float = 0.3,
    shares: Sequence[float] | None = None,
) -> tuple[Figure, list[Axes]]:
    """A row of panels with fixed `margins` before, between and after them, in inches. `shares` are their widths.

    It is saved in half the time of a `new_figure`, which is drawn twice to find its layout.
    """
    figure = _NotebookFigure(figsize=(width, height), layout="none")  # type: ignore[arg-type]
    shares = shares or [1] * (len(margins) - 1)
    left = 0.0
    for margin, share in zip(margins, shares, strict=False):
        own = (width - sum(margins)) * share / sum(shares)
        figure.add_axes(((left + margin) / width, bottom / height, own / width, 1 - (bottom + top) / height))
        left += margin + own
    return figure, figure.axes


def room_for(labels: Iterable[str]) -> float:
    """The margin, in inches, that the widest of these labels needs beside an axis."""
    # Among common fonts the widest letters are capitals, at 0.7 of the size on average, and East Asian ones.
    ems = (
        sum(1 if east_asian_width(each) in "WF" else 0.6 if each.islower() else 0.7 for each in label)
        for label in labels
    )
    return 0.25 + max(ems, default=0) * _STYLE["font.size"] / 72


@styled
def svg(figure: Figure, synthetic: bool = False) -> bytes:
    """The figure with its text as text, so that it can be edited."""
    if synthetic:
        figure.supxlabel("Synthetic data", x=0.995, ha="right", fontsize=7.5, color="#92400e")
    drawn = io.StringIO()
    with warnings.catch_warnings():
        # The reader's fonts draw the text, so it does not matter what matplotlib's own lack.
        warnings.filterwarnings("ignore", r"(?s)Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(drawn, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    # XML forbids control characters, even escaped, and a user's label may hold one.
    return "\n".join(map(printable, drawn.getvalue().split("\n"))).encode()
