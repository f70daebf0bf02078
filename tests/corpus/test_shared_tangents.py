import pickle

import numpy as np
import pytest

import parcelle
from parcelle.connectome import matrix_functions
from parcelle.connectome.matrix_functions import TangentSpace
from parcelle.corpus.means import mean_connectome, tangent_of
from parcelle.corpus.selection import select
from parcelle.corpus.shared_tangents import TangentReference


@pytest.fixture
def decomposed(monkeypatch):
    """The number of matrices in each call of `logarithm`."""
    counts, real = [], matrix_functions.logarithm
    monkeypatch.setattr(
        matrix_functions,
        "logarithm",
        lambda each, *rest, **named: counts.append(len(each)) or real(each, *rest, **named),
    )
    return counts


def test_only_features_at_the_shared_reference_are_kept(cohort, decomposed):
    scans = select(cohort)
    ((name, atlas),), mean, read = scans.atlases.items(), mean_connectome(scans), scans.read()
    shared = scans.sharing_tangents({name: TangentReference(atlas, mean)})
    size, some = len(pickle.dumps(shared)), np.arange(80) % 3 == 0
    for reference, again in ((mean, 0), (mean * 0.9 + 0.1 * np.eye(20), some.sum())):
        expected = TangentSpace(reference)(read.triangles, read.present)
        tangent_of(shared, atlas, reference)(shared)
        decomposed.clear()
        np.testing.assert_array_equal(tangent_of(shared, atlas, reference)(shared[some]), expected[some])
        assert sum(decomposed) == again
    assert len(pickle.dumps(shared)) < 1.1 * size


@pytest.mark.parametrize(
    ("command", "out"), [("predict", "a.csv"), ("calibrate", "local"), ("evaluate", None)]
)
def test_a_linear_model_decomposes_each_new_scan_once(cohort, command, out, decomposed, tmp_path):
    parcelle.finetune("synthetic", None, cohort, tmp_path / "out", ["folds.repeats=1"], register=False)
    new = parcelle.synth(tmp_path / "new", 30, regions=20, sites=1, seed=9)
    decomposed.clear()
    getattr(parcelle, command)(tmp_path / "out/model", new, out and tmp_path / out)
    assert sum(decomposed) == 30
