import numpy as np
import pandas as pd
import pytest

from parcelle.people.shared_ids import Evidence, evidence_of_traits, log_ratio, rank_of
from tests.support.people import ages

SEXES = np.resize(["f", "m"], 30)


@pytest.mark.parametrize("distinct", [2, 5, 40])
def test_the_likelihood_ratio_of_strangers_has_a_mean_of_one(distinct):
    distances = np.tile(np.arange(40.0) % distinct, (40, 1))
    ratios = [np.exp(log_ratio(rank[None])) for rank in rank_of(distances, np.arange(40))]
    assert np.mean(ratios) == pytest.approx(1)


@pytest.mark.parametrize(
    ("ours", "theirs", "same_name", "verdict"),
    [
        ({"age": ages(30)}, {"age": ages(30)}, False, "same"),
        ({"age": ages(30)}, {"age": ages(30, seed=1)}, True, "different"),
        ({"age": ages(30) / 20 + 4}, {"age": ages(30) / 20}, True, None),
        ({"sex": SEXES}, {"sex": SEXES}, False, None),
        ({"sex": SEXES}, {"sex": SEXES}, True, "same"),
        ({"sex": SEXES}, {"sex": np.sort(SEXES)}, True, "different"),
        ({"sex": SEXES}, {"sex": np.resize(["1", "2"], 30)}, True, None),
        ({"age": ages(30)}, {"sex": SEXES}, False, None),
    ],
)
def test_phenotypes_tell_only_what_they_can(ours, theirs, same_name, verdict):
    tables = (pd.DataFrame(each).reindex(columns=["age", "sex"]) for each in (ours, theirs))
    assert evidence_of_traits(*tables, np.arange(30)).verdict(same_name) == verdict


def test_scans_that_agree_outweigh_records_that_differ():
    assert Evidence(scans=20, ages=-30, classes=-4).verdict(same_name=False) == "same"
