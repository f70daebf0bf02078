import numpy as np
import pandas as pd
import pytest

from parcelle.core.errors import ParcelleError
from parcelle.corpus.where import matches

TABLE = pd.DataFrame({"motion": [0.1, 0.5, np.nan], "Site": ["NYU", None, "USM"]})


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("motion < 0.3", [0]),
        ("not motion < 0.3", [1]),
        ("-1 < motion <= 0.5 and site != 'USM'", [0]),
        ("motion > 0.3 or site in ['USM']", [1, 2]),
        ("site not in ['USM']", [0]),
    ],
)
def test_a_filter_never_passes_a_missing_value(where, expected):
    assert np.flatnonzero(matches(TABLE, where)).tolist() == expected


@pytest.mark.parametrize(
    "where", ["open('{}', 'w') == motion", "motion.to_csv('{}')", "site == NYU", "site > 3", "motion = 1"]
)
def test_a_filter_is_never_run_as_code(where, tmp_path):
    with pytest.raises(ParcelleError, match=r"data\.where"):
        matches(TABLE, where.format(tmp_path / "made"))
    assert not (tmp_path / "made").exists()
