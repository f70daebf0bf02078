"""Rows and regions of a series that are no signal."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from parcelle.core.errors import ParcelleError

COORDINATES = np.random.default_rng(0).integers(-70, 70, (3, 12)) * 1.5
ROWS = {
    "coordinates above": lambda x: np.vstack([COORDINATES, x + 1000]),
    "a first volume far off": lambda x: np.vstack([np.full(12, 1200), x + 1000]),
    "a few zeros": lambda x: np.insert(x + 1000, [3, 3, 20], 0, axis=0),
    "as many zeros as volumes": lambda x: np.insert(x + 1000, np.arange(40), 0, axis=0),
    "zeros in a centred series": lambda x: np.insert(x, [3, 3, 20], 0, axis=0),
    "zeros, and then z-scored": lambda x: (
        (y := np.insert(x + 1000, [3, 20], 0, axis=0)) / y.std(0) - y.mean(0) / y.std(0)
    ),
}


@pytest.mark.parametrize("form", ROWS)
def test_rows_of_zeros_or_far_from_the_rest_are_left_out_and_reported(form, series, save, run, caplog):
    save("sub-01.csv", ROWS[form](values := series()))
    corpus = run(atlas="toy12")
    assert_allclose(corpus.matrix("sub-01_toy12"), np.corrcoef(values.T), atol=1e-6)
    assert corpus.scans["volumes"].tolist() == [40]
    assert "far from the rest, from 1 file: sub-01.csv" in caplog.text


def test_a_spike_of_motion_is_kept(series, save, run):
    values = series()
    values[9] += 5 * values.std(axis=0)
    save("sub-01.csv", values)
    assert run(atlas="toy12").scans["volumes"].tolist() == [40]


def test_zeros_never_make_a_scan_long_enough(series, save, run):
    save("sub-01.csv", np.vstack([series(6), np.zeros((30, 12))]))
    with pytest.raises(ParcelleError, match="6 volumes besides 30 rows"):
        run(atlas="toy12")


def test_a_region_with_only_rounding_noise_is_dead(series, save, run):
    values = 1000 + 10 * series()
    values[:, 4] = 1e-6 * series()[:, 4]
    save("sub-01.npy", values)
    assert np.flatnonzero(np.isnan(np.diag(run(atlas="toy12").matrix("sub-01_toy12")))).tolist() == [4]
