import numpy as np
import pytest

from parcelle.people.fingerprints import LENGTH
from parcelle.people.matching import RowFile, find_pairs


def noise(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, LENGTH), dtype=np.float32)


def pairs_of(values, *arguments, match=True):
    found = find_pairs(np.clip(values * 24, -127, 127).astype(np.int8), *arguments)
    return {(pair.row, pair.other) for pair in found.itertuples() if pair.match == match}


@pytest.mark.parametrize(
    "wanted", [slice(3, 20), slice(None, None, 4), np.array([10, 0, 0, 4]), np.array([], int)]
)
def test_rows_on_disk_are_read_as_those_of_an_array(tmp_path, wanted):
    values = np.random.default_rng(0).integers(-127, 128, (11, 5), dtype=np.int8)
    with (tmp_path / "rows").open("w+b") as file:
        rows = RowFile(file)
        for part in np.split(values, [4]):
            rows.append(part)
        assert rows.shape == values.shape
        np.testing.assert_array_equal(rows[wanted], values[wanted])


@pytest.mark.parametrize("start", [0, 1000, 2010])
def test_the_shortlist_keeps_a_faint_match_among_thousands_and_beside_a_crowd_that_is_alike(start):
    values = noise(3000)
    values[2000:2020] = 0.3 * values[:20] + 0.954 * values[2000:2020]
    values[2600:] = 0.7 * values[2600:] + 0.7 * values[2599]
    expected = {(row, row - 2000) for row in range(max(start, 2000), 2020)}
    assert pairs_of(values[np.arange(3000) != 2599], start) == expected


def test_pairs_too_faint_to_report_are_likely():
    values = noise(100)
    values[50:] += 0.1 * values[:50]
    assert not pairs_of(values)
    assert {(row, row - 50) for row in range(50, 100)} <= pairs_of(values, match=False)


def test_strangers_seldom_give_a_likely_pair():
    assert sum(bool(pairs_of(noise(100, seed), match=False)) for seed in range(20)) <= 3


@pytest.mark.parametrize(
    ("overlap", "across_atlases", "found"), [(40, True, 40), (2, False, 0), (2, True, 0)]
)
def test_a_blurred_match_counts_across_atlases_where_many_others_are_as_clear(overlap, across_atlases, found):
    values = noise(100)
    values[50 : 50 + overlap] += 0.115 * values[:overlap]
    assert len(pairs_of(values, 50, across_atlases)) == pytest.approx(found, abs=2 if found else 1)


@pytest.mark.parametrize(
    ("clear", "faint", "found"),
    [(1, 0, 1), (10, 20, 30), (0, 20, 0)],
    ids=["one visit", "follow-up", "twins"],
)
def test_known_people_are_found_at_a_later_visit(clear, faint, found):
    values = noise(100)
    likeness = np.r_[[0.165] * clear, [0.115 if clear else 0.09] * faint]
    values[50 : 50 + len(likeness)] += likeness[:, None] * values[: len(likeness)]
    pairs = pairs_of(values, 50)
    assert all(row == other + 50 for row, other in pairs) and 0.8 * found <= len(pairs) <= found
