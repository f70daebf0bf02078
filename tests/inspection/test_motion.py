import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

import parcelle
from parcelle.corpus.selection import select
from parcelle.inspection.motion import motion_by_class, motion_effect


def test_correlations_with_motion_are_partial_correlations_within_sites(placed_cohort):
    scans = select(placed_cohort, atlases=["ho"])
    table, triangles = scans.scans, pd.DataFrame(scans.read().triangles, scans.scans.index).replace(0, np.nan)
    assert triangles.isna().any(axis=None)  # Dead regions are left out.
    motion = (
        table["motion"] + 10 * pd.factorize(table["site"])[0]
    )  # What differs between sites must not count.
    pairs = triangles, (0 * triangles).add(motion, axis=0)
    within = [each - each.groupby(table["site"]).transform("mean") for each in pairs]
    r = within[0].corrwith(within[1])

    found = motion_effect(scans, motion)
    assert found.median_r == pytest.approx(r.abs().median(), abs=1e-5)
    centres = scans.atlases["ho"].geometry.centres
    assert found.with_distance == pytest.approx(spearmanr(r, pdist(centres)).statistic, abs=1e-3)


def test_shuffled_motion_gives_what_chance_does(placed_cohort):
    scans, random = select(placed_cohort, atlases=["ho"]), np.random.default_rng(0)
    found = [motion_effect(scans, pd.Series(random.random(len(scans)), scans.scans.index)) for _ in range(20)]
    assert np.mean([each.significant for each in found]) == pytest.approx(0.05, abs=0.01)
    assert np.mean([each.median_r for each in found]) == pytest.approx(found[0].median_r_by_chance, rel=0.05)


def moving_people(seed, shift):
    """Two sites, of which one has both more patients and far more motion."""
    random, site = np.random.default_rng(seed), np.repeat([0, 1], 60)
    patient = random.random(120) < 0.2 + 0.6 * site
    motion = np.exp(random.normal(size=120) + 3 * site + shift * patient)
    return pd.DataFrame(
        {"cohort": "c", "person": range(120), "site": site.astype(str), "label": patient, "motion": motion}
    )


@pytest.mark.parametrize(("shift", "least", "most"), [(0.0, 0, 0.1), (1.0, 0.9, 1)])
def test_motion_differs_between_classes_only_if_it_does_within_sites(shift, least, most):
    found = [motion_by_class(moving_people(seed, shift)).p_value < 0.05 for seed in range(60)]
    assert least <= np.mean(found) <= most


def test_the_p_of_motion_is_that_of_least_squares_on_ranks():
    people = moving_people(0, 0.3)
    fit = smf.ols("ranks ~ site + label", people.assign(ranks=people.groupby("site")["motion"].rank())).fit()
    assert motion_by_class(people).p_value == pytest.approx(fit.pvalues["label[T.True]"])


def test_inspect_shows_the_motion_that_synthetic_scans_have(cohort, tmp_path):
    found = parcelle.inspect(cohort, out=tmp_path / "out").to_json()
    assert found["motion"][0]["significant"] > 0.2
    assert "QC-FC" in (tmp_path / "out" / "inspection.html").read_text()
