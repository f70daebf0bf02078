import numpy as np
import pandas as pd
import pytest

from parcelle.study.disclosure import shown_sizes


@pytest.mark.parametrize(
    ("sizes", "shown"),
    [
        ([30, 20, 5], [30, 20, 5]),
        ([30, 20, 1], [30, None, None]),
        ([30, 20, 3, 2], [30, 20, None, None]),
        ([30, 20, 2, 2], [30, None, None, None]),
        ([39, 1], [None, None]),
    ],
)
def test_a_small_group_is_hidden_with_as_few_others_as_keep_it_from_subtraction(sizes, shown):
    groups = pd.Series(np.repeat(np.arange(len(sizes)), sizes))
    found = shown_sizes(pd.Series(range(len(groups))), groups)
    assert found.equals(pd.Series(shown, dtype="Int64"))


def test_many_scans_of_a_few_people_are_a_small_group():
    people, groups = pd.Series([*range(20), *[20, 21] * 10]), pd.Series(["a"] * 10 + ["b"] * 10 + ["c"] * 20)
    assert shown_sizes(people, groups).isna().tolist() == [False, True, True]
