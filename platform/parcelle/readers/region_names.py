"""The names of an atlas's regions, from its label file as it is distributed."""

import re
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd

from parcelle.atlases.atlas import Atlas
from parcelle.atlases.matching import region_number
from parcelle.core.errors import ParcelleError, concerning
from parcelle.core.text import read_text
from parcelle.corpus.columns import plain
from parcelle.readers.formats.delimited import SEPARATORS, SPACES, find_separator, split_rows

_MOST_BYTES = 4 * 2**20
_NAME_HEADERS = (
    "name",
    "label_name",
    "region_name",
    "roi_name",
    "label",
    "labels",
    "names",
    "region",
    "roi",
    "aal",
)
_VALUE_HEADERS = ("index", "id", "value", "label_id", "roi_number", "roi_label", "label", "number", "roi")
_NO_REGION = {"background", "unknown", "clearlabel", "???"}
_INTEGER = r"\d+(?:\.0)?"
_WORD = r".*[^\W\d_].*|\?+"
# FreeSurfer's and ITK-SNAP's colour tables, and AAL's lists with their four-digit values.
_SPACED = r'^\d+\s+\S+(?:\s+[-\d.]+){3,}(?:\s+".*")?$|^\w+\s+\S+\s+\d{4,}$'
_OVERLAP = re.compile(r'\["+(?!None")([^"]+)"+:')


def read_region_names(path: Path, atlas: Atlas) -> list[str]:
    """A name for each of the atlas's regions. With label values in the file, regions are in their order."""
    with concerning(path):
        if not path.is_file() or path.stat().st_size > _MOST_BYTES:
            raise ParcelleError(
                f"There is no such label file of at most {_MOST_BYTES // 2**20} MB.", "Check its path."
            )
        text = read_text(path)
        return _for_atlas(
            _from_xml(text) if text.lstrip().startswith("<") else _from_lines(text, atlas), atlas
        )


def _from_xml(text: str) -> pd.DataFrame:
    """FSL's <label index=...>name</label>, and AAL's <label><index/><name/></label>."""
    try:
        labels = ElementTree.fromstring(text.strip()).iter("label")
    except ElementTree.ParseError as error:
        raise ParcelleError(f"It is not valid XML ({error}).", "Copy it again.") from error
    rows = [
        (each.findtext("index") or each.get("index"), each.findtext("name") or each.text) for each in labels
    ]
    return pd.DataFrame(rows, columns=["value", "name"], dtype="string")


def _from_lines(text: str, atlas: Atlas) -> pd.DataFrame:
    lines = [line.strip(" ") for line in text.split("\n") if line.strip(SEPARATORS + ' "')]
    lines = [line for line in lines if not line.lstrip('"').startswith(("#", "%", "sep="))]
    if len(lines) % 2 == 0 and all(re.fullmatch(r"\d+(?:\s+\d+){4}", line) for line in lines[1::2]):
        # Connectome Workbench: a name, then a line with its value and colour.
        return pd.DataFrame(
            {"value": [line.split()[0] for line in lines[1::2]], "name": lines[::2]}, dtype="string"
        )
    cells = _cells(lines)
    header = next((at for at in range(min(len(cells), 10)) if _is_header(cells, at)), None)
    if header is not None:
        cells = cells.iloc[header + 1 :].set_axis(cells.iloc[header].fillna(""), axis=1)
        cells = cells.loc[:, ~cells.columns.duplicated()]
    cells = cells.dropna(axis=1, how="all")
    numbers = [name for name in cells if cells[name].str.fullmatch(_INTEGER).mean(skipna=True) > 0.9]
    words = [name for name in cells if cells[name].str.fullmatch(_WORD, na=False).mean() > 0.5]
    if not words:
        raise ParcelleError(
            "It has no column of names.", "Give one name a line, or a label value and a name."
        )
    words = [name for name in words if not _only_numbers(cells[name].dropna())] or words
    # Without a header, the name is the longest text, and the label value the first number that tells rows apart.
    name = _first(words, _NAME_HEADERS) or max(
        words, key=lambda each: (cells[each].nunique(), cells[each].str.len().sum())
    )
    value = _first(numbers, _VALUE_HEADERS) or next(
        (each for each in numbers if cells[each].dropna().is_unique), None
    )
    if re.search(r"\D17(?!\d)", atlas.name) and {"index_17network", "label_17network"} <= set(cells):
        # XCP-D lists Schaefer's regions in the order of 7 networks, with that of 17 beside it.
        name, value = "label_17network", "index_17network"
    if value is not None:
        cells = cells[cells[value].str.fullmatch(_INTEGER, na=False)]
    names = cells[name]
    if names.str.startswith("[", na=False).all():
        # The Preprocessed Connectomes Project lists what each of Craddock's regions overlaps in other atlases.
        overlaps = cells.loc[:, name:].fillna("").agg("".join, axis=1).str.extract(_OVERLAP)[0]
        names = overlaps.fillna("region") + " " + cells[value]
    return pd.DataFrame({"value": None if value is None else cells[value], "name": names}, dtype="string")


def _cells(lines: list[str]) -> pd.DataFrame:
    """The lines, split at a separator or at spaces if they have more than a name."""

    def most(pattern: str) -> bool:
        return sum(re.search(pattern, line) is not None for line in lines) > len(lines) / 2

    def is_row(cells: list[str]) -> bool:
        """A separator sets off a number or a header's name. The comma in "Cingulate Gyrus, anterior" does not."""
        return any(map(str.isdecimal, cells)) or _first(cells, _NAME_HEADERS) is not None

    separator = "\t" if most(r"\t") else find_separator([*lines[:1], *lines[len(lines) // 2 :][:1]], is_row)
    if separator or most(_SPACED):
        rows = list(split_rows(lines, separator or SPACES))
    elif most(r"^\d+\s+\S"):
        rows = [[each.strip('"') for each in line.split(None, 1)] for line in lines]
    else:
        rows = [[line.strip('"')] for line in lines]
    cells = pd.DataFrame(rows, dtype="string").rename(columns=lambda place: f"column {place}")
    return cells.apply(lambda column: column.str.strip()).replace("", pd.NA)


def _is_header(cells: pd.DataFrame, at: int) -> bool:
    row = cells.iloc[at].dropna()
    wide = len(row) > 1 or cells.count(axis=1).max() == 1
    return wide and _first(list(row), (*_NAME_HEADERS, *_VALUE_HEADERS)) is not None


def _only_numbers(names: Iterable[str]) -> bool:
    """Whether they are all such as Parcel_1, so that any real names are better."""
    return all(region_number(name) is not None for name in names)


def _first(columns: list[str], usual: tuple[str, ...]) -> str | None:
    """The column with the likeliest of the `usual` names."""
    return next((column for name in usual for column in columns if plain(column) == plain(name)), None)


def _for_atlas(table: pd.DataFrame, atlas: Atlas) -> list[str]:
    """The names in the order of the atlas's regions, without the background's."""
    table = table.assign(value=pd.to_numeric(table["value"], errors="coerce"), name=table["name"].str.strip())
    table = table.sort_values("value", kind="stable").fillna({"name": "unnamed"})
    if (
        len(table)
        and plain(table["name"].iloc[0]) in _NO_REGION
        and (len(table) != atlas.regions or table["value"].isin([0]).any())
    ):
        table = table.iloc[1:]
    if table["value"].dropna().duplicated().any():
        raise ParcelleError("It gives one label value to several regions.", "Keep one row for each.")
    names, labels = list(table["name"]), list(atlas.labels or ())
    if labels and (
        set(labels) <= set(names)
        or (len(names) == len(labels) and _only_numbers(names) and not _only_numbers(labels))
    ):
        return labels
    by_value = {
        f"{value:.0f}": name for value, name in table[["value", "name"]].dropna().itertuples(index=False)
    }
    if _only_numbers(labels):
        labels = [str(region_number(label)) for label in labels]
    # Labels that only count the columns are no label values.
    counting = labels in [list(map(str, range(first, first + atlas.regions))) for first in (0, 1)]
    if labels and not counting and set(labels) <= set(by_value):
        return [by_value[label] for label in labels]
    if len(names) != atlas.regions:
        raise ParcelleError(
            f"It has {len(names)} names, but atlas {atlas.name} has {atlas.regions} regions.",
            "Give the label file of the atlas that the scans were parcellated with.",
        )
    return names
