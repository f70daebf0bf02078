"""A table as a file, in the format that its suffix names."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from parcelle.core.errors import ParcelleError
from parcelle.core.storage import Location, locked

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
SUFFIXES = (".parquet", *_SEPARATORS, ".xlsx")
_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384
_LONG = 1_000


def table_file(out: str | os.PathLike[str] | Location, overwrite: bool = True) -> Location:
    """The file for a table. Call this before any work: it refuses an unknown suffix, and a name that is taken."""
    file = Location.of(out)
    if _suffix(file) not in SUFFIXES:
        raise ParcelleError(
            f"{file} is not a known format of table.", f"End its name in one of {', '.join(SUFFIXES)}."
        )
    if file.exists() and not (overwrite and file.is_file()):
        cure = ", or add --overwrite" * file.is_file()
        raise ParcelleError(f"{file} already exists.", f"Choose another --out{cure}.")
    return file


def write_table(out: str | os.PathLike[str] | Location, table: pd.DataFrame | Iterable[pd.DataFrame]) -> None:
    """Write a table, or one that comes in blocks of rows, without its index.

    A column of vectors is a column of lists in Parquet, and elsewhere the columns NAME0, NAME1 and so on.
    """
    file, blocks = table_file(out), [table] if isinstance(table, pd.DataFrame) else table
    with locked(str(file)):
        file.remove_partial()
        with file.create() as stream:
            if _suffix(file) == ".parquet":
                _write_parquet(stream, blocks)
            elif _suffix(file) == ".xlsx":
                stream.write(_workbook(_flat(blocks, file), file))
            else:
                for at, block in enumerate(_flat(blocks, file)):
                    stream.write(spreadsheet(block, _SEPARATORS[_suffix(file)], header=at == 0))


def columns_of(file: Location) -> list[str]:
    """The column names of a table file, or none if it cannot be read as one."""
    try:
        with file.open() as stream:
            if _suffix(file) == ".parquet":
                return pq.read_schema(stream).names
            if _suffix(file) == ".xlsx":
                return list(pd.read_excel(stream, nrows=0, engine="openpyxl"))
            start = io.StringIO(stream.read(2**20).decode("utf-8-sig", errors="replace"), newline="")
            return next(csv.reader(start, delimiter=_SEPARATORS[_suffix(file)]), [])
    except (OSError, ValueError, KeyError, csv.Error, BadZipFile, pa.ArrowException):
        return []


def spreadsheet(table: pd.DataFrame, separator: str = ",", header: bool = True) -> bytes:
    """CSV in which no text is taken for a formula. The byte-order mark tells Excel that it is UTF-8."""
    inert = table.rename(columns=_inert)
    for at in np.flatnonzero([not pd.api.types.is_numeric_dtype(kind) for kind in table.dtypes]):
        values = table.iloc[:, at].astype(object)
        texts = {each for each in values.tolist() if isinstance(each, str)}
        if any(_inert(each) != each for each in texts):
            inert.isetitem(at, values.map(_inert))
    # Floats are slow to spell, and a long table repeats them, as each connection does its regions' places.
    for at in np.flatnonzero([kind == np.float64 for kind in table.dtypes]) if len(table) >= _LONG else ():
        places, distinct = pd.factorize(table.iloc[:, at].to_numpy() + 0.0)  # Adding 0 turns -0 into 0.
        spelled = np.array([*map(repr, distinct.tolist()), ""], object)
        inert.isetitem(at, pd.Series(spelled[places], table.index, object))
    text = inert.to_csv(index=False, sep=separator, header=header, lineterminator="\r\n")
    return text.encode("utf-8-sig" if header else "utf-8")


def _suffix(file: Location) -> str:
    return PurePath(file.name).suffix.lower() or ".parquet"


def _inert(value: Any) -> Any:
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value


def _write_parquet(stream: pa.NativeFile, blocks: Iterable[pd.DataFrame]) -> None:
    tables = (pa.Table.from_pandas(block, preserve_index=False) for block in blocks)
    first = next(tables)
    # A column of text may have no value in the first block.
    fields = [each.with_type(pa.string()) if each.type == pa.null() else each for each in first.schema]
    schema = pa.schema(fields, first.schema.metadata)
    with pq.ParquetWriter(stream, schema, compression="none", use_dictionary=False) as writer:
        writer.write_table(first.cast(schema))
        for table in tables:
            writer.write_table(table.cast(schema))


def _flat(blocks: Iterable[pd.DataFrame], file: Location) -> Iterator[pd.DataFrame]:
    widths = set()
    for block in blocks:
        for name in [name for name in block if len(block) and isinstance(block[name].iloc[0], np.ndarray)]:
            widths |= {(name, len(vector)) for vector in block[name]}
            if len(widths) > len(dict(widths)):
                raise ParcelleError(
                    f"The {name} column differs in length between atlases, which {file.name} cannot hold.",
                    "Write a .parquet file, or choose one atlas with data.atlases.",
                )
            numbers = pd.DataFrame(np.stack(block[name]), block.index).add_prefix(name)
            block = pd.concat([block.drop(columns=name), numbers], axis=1)
        yield block


def _workbook(blocks: Iterable[pd.DataFrame], file: Location) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book, content, count = Workbook(write_only=True), io.BytesIO(), 0
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return None if pd.isna(value) else value
        text = WriteOnlyCell(sheet, re.sub(r"[\0-\x08\x0b\x0c\x0e-\x1f]", "\ufffd", value))
        text.data_type = "s"  # Or else openpyxl makes a formula of what begins with =.
        return text

    for at, block in enumerate(blocks):
        if (count := count + len(block)) > _SHEET_ROWS or block.shape[1] > _SHEET_COLUMNS:
            raise ParcelleError(
                f"{file.name}: a sheet holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} columns, and this "
                "table has more.",
                "Write a .parquet or .csv file.",
            )
        for row in [block.columns] * (at == 0) + list(block.to_numpy(object)):
            sheet.append([cell(value) for value in row])
    book.save(content)
    return content.getvalue()
