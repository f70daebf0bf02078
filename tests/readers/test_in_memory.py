"""Arrays from Python get the checks of files."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from parcelle.atlases.atlas import Atlas
from parcelle.connectome.correlation import pack
from parcelle.core.errors import ParcelleError
from parcelle.readers.in_memory import select_arrays

KNOWN = {"toy": Atlas("toy", 30)}


@pytest.mark.parametrize(
    ("make", "atlas", "message"),
    [
        (lambda x: np.corrcoef(x.T) * (np.corrcoef(x.T) > 0.4), None, "Scan 0: .* thresholded"),
        (lambda x: np.arctanh(0.999 * np.corrcoef(x.T)), None, "give its np.tanh"),
        (lambda x: x.T, None, "region × time, with 30 regions"),
        (lambda x: x.T, "toy", "region × time, with 30 regions"),
        (lambda x: np.tile(x, 67), "mine", "2,000 regions"),
        (lambda x: np.tile(x, 12), "glasser360", "either hemisphere first"),
    ],
)
def test_arrays_that_are_not_what_they_should_be_are_refused_with_the_cause(make, atlas, message, series):
    with pytest.raises(ParcelleError, match=message):
        select_arrays([make(series(80, 30))], KNOWN, atlas)


@pytest.mark.parametrize("filler", [0, np.nan])
def test_censored_rows_do_not_count(filler, series):
    values = series(80, 30) + 1000
    scans = select_arrays([np.insert(values, [4, 9], filler, axis=0)], KNOWN)
    assert scans.scans["volumes"].tolist() == [80]
    assert_allclose(scans.read().triangles[0], pack(np.corrcoef(values.T)), atol=1e-6)
