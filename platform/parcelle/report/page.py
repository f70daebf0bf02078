"""A self-contained HTML page, whose figures are also saved as SVG and whose tables as CSV.

To add a page, write a template that extends `page.html`, which describes its blocks and macros, and a module with
the page's figures (see `figures.py`). Then `Page("NAME.html", synthetic, results=results).save(folder)`.
"""

import base64
import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from parcelle.core.output_table import spreadsheet
from parcelle.core.storage import Location
from parcelle.report.text import MISSING, render

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ROWS_SHOWN = 200


class Page:
    """A template, filled in with `facts`. Nothing is written before `save`.

    Attributes:
        html: The page.
        files: The tables and figures that the template asked for, by their paths beside the page.
        figures: The figures, by name.
    """

    def __init__(self, template: str, synthetic: bool, restored: str | None = None, **facts: Any) -> None:
        """`restored` is the sentence of `Selection.restored`, for the top of the page."""
        self.synthetic, self.restored = synthetic, restored
        self.files: dict[str, bytes] = {}
        self.figures: dict[str, Figure] = {}
        flowed = render(template, page=self, **facts)
        self.html = re.sub(r"(</(?:p|h\d|li|dd|tr|figure|style)>) ?", "\\1\n", flowed)

    def save(self, folder: Location, name: str = "report.html") -> None:
        for file, content in (self.files | {name: self.html.encode()}).items():
            (folder / file).write(content)

    def save_alone(self, file: Location) -> None:
        """Write the page without the files of its tables and figures, and so without the links to them."""
        file.write(re.sub(r'<a href="(?:tables|figures)/[^"]*">\w+</a>', "", self.html).encode())

    def add_table(self, name: str, table: pd.DataFrame) -> str:
        """Keep `table`, without its index, as tables/NAME.csv, and return that path."""
        file = f"tables/{name}.csv"
        self.files[file] = spreadsheet(table.assign(synthetic=True) if self.synthetic else table)
        return file

    def add_figure(self, name: str, figure: "Figure") -> tuple[str, str]:
        """Keep `figure` as figures/NAME.svg, and return that path and the image in Base64."""
        from parcelle.report.figures import svg

        file, self.figures[name] = f"figures/{name}.svg", figure
        self.files[file] = svg(figure, self.synthetic)
        return file, base64.b64encode(self.files[file]).decode()

    @staticmethod
    def cells(table: pd.DataFrame) -> list[tuple[bool, list[str]]]:
        """For each column: whether it holds numbers, and the text of its first rows."""
        shown = table.head(MAX_ROWS_SHOWN)
        return [
            (pd.api.types.is_numeric_dtype(column), list(map(Page.cell, column)))
            for _, column in shown.items()
        ]

    @staticmethod
    def cell(value: Any) -> str:
        if pd.api.types.is_scalar(value) and pd.isna(value):
            return MISSING
        if isinstance(value, bool | np.bool_):
            return "yes" if value else "no"
        if isinstance(value, float | np.floating):
            size = abs(float(value))
            text = f"{value:.2g}" if 0 < size < 0.001 else f"{value:z,.{3 if size < 100 else 1}f}"
            return text.replace("-", "−")
        return f"{value:,}" if isinstance(value, int | np.integer) else str(value)


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """With spaces for the underscores in its columns' names."""
    return table.rename(columns=lambda name: name.replace("_", " "))
