import numpy as np
import pandas as pd
import pytest

from parcelle.study.disclosure import pooled_points, shown_sizes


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


@pytest.mark.parametrize("count", [4, 5, 19, 47, 200])
def test_a_pooled_point_is_the_mean_of_five_people_or_more_and_of_nobody_twice(count):
    people = pd.Series(np.arange(count).repeat(2))
    places = pd.DataFrame(np.random.default_rng(0).normal(size=(2 * count, 2)))
    members = pooled_points(places.join(pd.get_dummies(people, prefix="is")), people).iloc[:, 2:] > 0
    assert (members.sum(axis=1) >= 5).all() and (members.sum() == (count >= 5)).all()
    assert len(members) >= count // 9
