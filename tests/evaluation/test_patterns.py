from dataclasses import replace

import numpy as np
import pytest

from parcelle.core.errors import ParcelleError
from parcelle.corpus.selection import select
from parcelle.evaluation.methods import TangentRidge, Training
from parcelle.evaluation.patterns import _correlations, find_patterns, region_names
from parcelle.heads.feature_sets import FeatureSet
from tests.support.cohorts import QUICK, study_of, tiny_model, validated


def test_folds_agree_even_on_noise_and_only_a_real_pattern_is_confirmed_by_test_people(cohort):
    scans, model, random = select(cohort), tiny_model(cohort), np.random.default_rng(0)
    labels, found = scans.scans["diagnosis"], []
    for each in (labels, *(random.permutation(labels) for _ in range(6))):
        study = study_of(replace(scans, scans=scans.scans.assign(diagnosis=each)), *QUICK)
        ((atlas, space),) = TangentRidge(study).features(Training(np.arange(80), saved=True)).items()
        result = validated(study, model, baselines=False)
        found += find_patterns(result.board, result.fitted, atlas, space, region_names(study, {})[atlas])
    real, *noise = found
    assert real.confirmed > 0.6  # Three of the ten strongest are planted, so 0.65 is expected.
    assert np.mean([each.confirmed for each in noise]) == pytest.approx(0.5, abs=0.1)
    assert min(each.stability for each in noise) > 0.4


def test_regions_take_their_names_from_a_file_with_one_for_each(cohort, tmp_path):
    file, names = tmp_path / "names.txt", [f"area {number}" for number in range(20)]
    study = study_of(cohort, f"report.region_names.synthetic20={file}")
    file.write_text("\r\n".join(["# My atlas", *names, ""]))
    assert region_names(study, {}) == {"synthetic20": names}
    file.write_text("\n".join(names[1:]))
    with pytest.raises(ParcelleError, match="19 names, but atlas synthetic20 has 20"):
        region_names(study, {})


def test_a_pattern_is_the_correlation_and_zero_where_a_connection_does_not_vary():
    random, chosen = np.random.default_rng(0), np.arange(50, 200)
    vectors, scores = random.normal(2, 1, (200, 6)).astype(np.float32), random.normal(size=(150, 1))
    vectors[chosen, 0] = 0
    (found,) = _correlations(FeatureSet.of(np.arange(200), vectors), chosen, scores)
    np.testing.assert_allclose(found, [0, *np.corrcoef(scores.T, vectors[chosen, 1:].T)[0, 1:]], atol=1e-5)
