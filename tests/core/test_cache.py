import numpy as np
import pytest

from parcelle.core.cache import Cache, cache_key
from parcelle.core.storage import Location

RESULT = {"pairs": [["a", "b", 0.5]], "rows": np.arange(6.0).reshape(2, 3).T, "table": b"\0\1", "none": None}


@pytest.fixture
def cache(tmp_path):
    return Cache(Location.of(tmp_path))


def never():
    raise AssertionError("It was made again.")


def test_a_result_is_made_once(cache):
    np.testing.assert_equal(cache.entry("scans", 1).get(lambda: RESULT), RESULT)
    np.testing.assert_equal(cache.entry("scans", 1).get(never), RESULT)
    assert cache.entry("scans", 2).read() is None


@pytest.mark.parametrize(
    "damage",
    [lambda whole: b"", lambda whole: whole[:3], lambda whole: whole[:-1], lambda whole: whole[:-1] + b"?"],
    ids=["empty", "no checksum", "truncated", "changed"],
)
def test_a_damaged_entry_is_made_again(cache, damage):
    entry = cache.entry("scans")
    entry.write(RESULT)
    entry.file.write(damage(entry.file.read()))
    assert entry.get(lambda: "again") == "again" == entry.get(never)


def test_only_missing_and_damaged_entries_of_many_are_made(cache):
    asked = []

    def make(positions):
        asked.extend(positions)
        return (10 * at for at in positions)

    cache.entry("a").write(0)
    cache.entry("c").file.write(b"damaged")
    assert list(cache.get_each("abcd", make)) == [0, 10, 20, 30] == list(cache.get_each("abcd", make))
    assert sorted(asked) == [1, 2, 3]


def test_a_key_follows_the_values_and_the_code(monkeypatch):
    text = "same"
    key = cache_key([text, text], np.zeros(2))
    assert key == cache_key([text, "".join(["sa", "me"])], np.zeros(2)) != cache_key([text, text], np.ones(2))
    monkeypatch.setattr("parcelle.core.cache.code_version", lambda: "later")
    assert key != cache_key([text, text], np.zeros(2))
