import numpy as np

from parcelle.connectome.correlation import present_pairs
from parcelle.corpus.selection import select
from parcelle.models.catalogue import load_config
from parcelle.models.rows import ConnectivityRows


def test_each_connection_is_standardised_over_the_scans_that_have_it(cohort):
    scans = select(cohort)
    read = ConnectivityRows.fit(load_config("kernel"), scans).read(scans)
    known = present_pairs(read["present"])
    assert not known.all()
    assert not read["triangle"][~known].any()
    values = np.where(known, read["triangle"], np.nan)
    np.testing.assert_allclose(np.nanmean(values, axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(np.nanstd(values, axis=0), 1, atol=0.15)
