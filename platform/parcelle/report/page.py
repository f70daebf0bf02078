"""A self-contained HTML page, whose figures are also saved as SVG and whose tables as CSV."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib
import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from parcelle import __version__
from parcelle.core.output_table import spreadsheet
from parcelle.core.storage import Location
from parcelle.corpus.store import Place

COLOURS = ("#0b5cad", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b7280", "#332288")
"""Distinct under the common kinds of colour blindness. Plots cycle through them."""
MAX_ROWS_SHOWN = 200
Tone = Literal["neutral", "good", "bad"]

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
    "axes.edgecolor": "#6b7280",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}
_TEMPLATES = Environment(
    loader=PackageLoader("parcelle.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Page:
    """Add blocks in reading order, then `save`. All text is escaped, and nothing is written before that."""

    def __init__(self, title: str, subtitle: str = "", synthetic: bool = False) -> None:
        self.title, self.subtitle, self.synthetic = title, subtitle, synthetic
        self._blocks: list[dict[str, Any]] = []
        self._files: dict[str, bytes] = {}

    def lead(self, text: str, tone: Tone = "neutral") -> None:
        """The finding, in large type."""
        self._blocks.append({"kind": "lead", "text": text, "tone": tone})

    def answer(self, question: str, text: str, tone: Tone = "neutral") -> None:
        """One of several findings, after the question that it answers."""
        self._blocks.append({"kind": "answer", "question": question, "text": text, "tone": tone})

    def heading(self, text: str) -> None:
        self._blocks.append({"kind": "heading", "text": text})

    def text(self, text: str) -> None:
        self._blocks.append({"kind": "text", "text": text})

    def warning(self, text: str) -> None:
        self._blocks.append({"kind": "warning", "text": text})

    def facts(self, facts: Mapping[str, Any]) -> None:
        """Names and values, as a compact list."""
        self._blocks.append({"kind": "facts", "facts": {name: _cell(each) for name, each in facts.items()}})

    def items(self, items: Sequence[str]) -> None:
        self._blocks.append({"kind": "items", "lines": items})

    def attach(self, file: str, text: str) -> None:
        """Save `text` beside the page."""
        self._files[file] = text.encode()

    def file(self, name: str, table: pd.DataFrame) -> str:
        """Save `table`, without its index, as tables/NAME.csv, and show nothing."""
        file = f"tables/{name}.csv"
        self._files[file] = spreadsheet(table.assign(synthetic=True) if self.synthetic else table)
        return file

    def table(
        self, name: str, table: pd.DataFrame, caption: str = "", shown: pd.DataFrame | None = None
    ) -> None:
        """Save `table` as a `file` and show it. The page shows `shown` instead, if given."""
        file, shown = self.file(name, table), table if shown is None else shown
        rows = shown.head(MAX_ROWS_SHOWN).itertuples(index=False)
        self._blocks.append(
            {
                "kind": "table",
                "file": file,
                "caption": caption,
                "columns": [str(column) for column in shown],
                "numeric": [pd.api.types.is_numeric_dtype(kind) for kind in shown.dtypes],
                "rows": [[_cell(value) for value in row] for row in rows],
                "hidden": max(len(shown) - MAX_ROWS_SHOWN, 0),
            }
        )

    @contextmanager
    def figure(self, name: str, caption: str, size: tuple[float, float] = (9, 3.6)) -> Iterator[Figure]:
        """Draw inside the `with` block, where the style holds. Saved as figures/NAME.svg.

        Give an artist of thousands of points `rasterized=True`, to keep the page small.
        """
        file, drawn = f"figures/{name}.svg", io.BytesIO()
        with matplotlib.rc_context(_STYLE):
            figure = Figure(figsize=size, layout="constrained")
            yield figure
            if self.synthetic:
                figure.supxlabel("Synthetic data", x=0.995, ha="right", fontsize=7.5, color="#92400e")
            figure.savefig(drawn, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
        self._files[file] = drawn.getvalue()
        image = base64.b64encode(drawn.getvalue()).decode()
        self._blocks.append({"kind": "figure", "file": file, "caption": caption, "image": image})

    def html(self) -> str:
        return _TEMPLATES.get_template("page.html").render(
            page=self, blocks=self._blocks, version=__version__
        )

    def save(self, folder: Place, name: str = "report.html") -> Location:
        """Write the page, figures/ and tables/ into `folder`, and return the page's place."""
        location = Location.of(folder)
        for file, content in self._files.items():
            (location / file).write(content)
        (location / name).write(self.html().encode())
        return location / name


def readable(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns=lambda name: name.replace("_", " "))


def p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else _cell(p)


def _cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "–"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        size = abs(float(value))
        return f"{value:.2g}" if 0 < size < 0.001 else f"{value:,.{3 if size < 100 else 1}f}"
    return f"{value:,}" if isinstance(value, int | np.integer) else str(value)
