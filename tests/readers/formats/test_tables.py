"""Tables as text."""

import pandas as pd
import pytest

from parcelle.readers.formats.tables import as_text, read_table


@pytest.mark.parametrize(
    ("names", "kept"),
    [
        (["a", "b", "Total"], ["a", "b"]),
        (["a", "b", "MEAN"], ["a", "b"]),
        (["mean", "b", "sum"], ["mean", "b", "sum"]),
    ],
)
def test_a_last_row_of_totals_is_left_out_unless_such_words_are_values(names, kept, save):
    file = save("centres.csv", "name,x\n" + "".join(f"{name},1\n" for name in names))
    assert read_table(file, "x")["name"].tolist() == kept


@pytest.mark.filterwarnings("error")
def test_missing_numbers_become_empty_cells_without_a_warning():
    ages = pd.DataFrame({"age": [30.5, float("nan")] * 200})
    assert as_text(ages)["age"].tolist() == ["30.5", None] * 200
