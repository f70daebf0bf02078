"""The style that all figures share, and their form as SVG."""

import io
import warnings
from typing import Any, Literal

import matplotlib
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


def new_figure(
    width: float = 9, height: float = 3.6, layout: Literal["constrained", "none"] = "constrained"
) -> Figure:
    """In inches. Give an artist of thousands of points `rasterized=True`, to keep the page small."""
    return _NotebookFigure(figsize=(width, height), layout=layout)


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
