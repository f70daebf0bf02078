import numpy as np
import openpyxl
import pandas as pd
import pytest

from parcelle.core.errors import ParcelleError
from parcelle.core.output_table import SUFFIXES, columns_of, spreadsheet, table_file, write_table

TABLE = pd.DataFrame(
    {"subject": ["0050003", 'a,"b"\tü\nc', "x"], "score": [-1.5, np.nan, 3], "reason": [None, None, "short"]}
)
READERS = {
    ".parquet": pd.read_parquet,
    ".csv": lambda file: pd.read_csv(file, dtype={"subject": str}),
    ".tsv": lambda file: pd.read_csv(file, dtype={"subject": str}, sep="\t"),
    ".xlsx": lambda file: pd.read_excel(file, dtype={"subject": str}),
}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_suffix_names_the_format_and_blocks_make_one_table(tmp_path, suffix):
    file = table_file(tmp_path / f"table{suffix.upper()}")
    write_table(file, iter([TABLE[:2].astype({"reason": object}).assign(reason=None), TABLE[2:]]))
    pd.testing.assert_frame_equal(READERS[suffix](file.uri).astype({"reason": "str"}), TABLE)
    assert columns_of(file) == list(TABLE)
    file.write(b"")
    assert columns_of(file) == []


def test_users_text_is_no_formula(tmp_path):
    table = pd.DataFrame({"=name": ["=1+1", "@a", "#N/A"], "number": -1})
    write_table(tmp_path / "t.csv", table)
    write_table(tmp_path / "t.xlsx", table)
    assert (tmp_path / "t.csv").read_text("utf-8-sig").split()[:3] == ["'=name,number", "'=1+1,-1", "'@a,-1"]
    cells = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(t, "s") for t in ["=name", *table["=name"]]]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_vectors_are_lists_or_numbered_columns(tmp_path, suffix):
    vectors = np.random.default_rng(0).normal(size=(3, 4)).astype("f4")
    write_table(tmp_path / f"t{suffix}", TABLE.assign(e=list(vectors)))
    found = READERS[suffix](tmp_path / f"t{suffix}")
    found = np.stack(found["e"]) if suffix == ".parquet" else found[["e0", "e1", "e2", "e3"]]
    np.testing.assert_array_equal(np.asarray(found, "f4"), vectors)


@pytest.mark.parametrize(
    ("name", "lengths", "message"),
    [
        ("t.txt", [2], "not a known format"),
        ("t.csv", [2, 3], "differs in length"),
        ("t.xlsx", [19_900], "16,384"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_and_the_old_file_stays(tmp_path, name, lengths, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(ParcelleError, match=message):
        write_table(tmp_path / name, (pd.DataFrame({"e": [np.ones(length)]}) for length in lengths))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_long_table_is_spelled_as_pandas_spells_it():
    values = np.tile([1.0, -2.5, np.nan, 1e-7, 1e22, np.inf, 0.1 + 0.2, 0.0], 200)
    table = pd.DataFrame({"x": values, "name": "a", "y": values[::-1]}, index=[3] * len(values))
    assert spreadsheet(table).decode("utf-8-sig") == table.to_csv(index=False, lineterminator="\r\n")
