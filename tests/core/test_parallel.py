import numpy as np

from parcelle.core.parallel import LOCAL, Work, by_rows


def test_rows_are_shared_among_free_cores_alone(monkeypatch):
    monkeypatch.setattr("parcelle.core.parallel.cores", lambda: 3)
    values = np.arange(14).reshape(7, 2)

    def sizes(_=None):
        return by_rows(lambda rows: np.full(len(rows), len(rows)), values).tolist()

    np.testing.assert_array_equal(by_rows(np.add, values, values), 2 * values)
    assert sizes() == [3, 3, 3, 2, 2, 2, 2] == next(LOCAL.map(sizes, [0], Work("Pass", 7)))
    assert list(LOCAL.map(sizes, [0, 1], Work("Pass", 14))) == [[7] * 7] * 2
    assert list(LOCAL.map(sizes, [0, 1], Work("Fits"))) == [sizes()] * 2
