"""Tables as text."""

import pytest

from parcelle.readers.formats.tables import read_table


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
