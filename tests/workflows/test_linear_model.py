"""`finetune` with no pretrained model."""

import json
import subprocess
import sys

import numpy as np
import pytest

import parcelle
from parcelle import ParcelleError
from tests.support.cohorts import QUICK, edited, tiny_model


@pytest.fixture(scope="module")
def fitted(cohort, tmp_path_factory):
    out = tmp_path_factory.mktemp("linear") / "out"
    return parcelle.finetune("synthetic", data=cohort, out=out, overrides=QUICK), out


@pytest.fixture(scope="module")
def strangers(tmp_path_factory):
    return parcelle.synth(tmp_path_factory.mktemp("strangers") / "new", 40, regions=20, effect=2, seed=9)


def test_the_model_is_the_tangent_ridge_that_stands_beside_a_network(fitted, cohort):
    results, out = fitted
    beside = parcelle.finetune("synthetic", tiny_model(cohort), cohort, overrides=QUICK)
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["model"] == metrics["baselines"]["tangent"] == beside.metrics()["baselines"]["tangent"]
    assert metrics["against_chance"]["beats"] and metrics["network"] is None
    assert list(results.scores.index) == ["model", "tangent", "pearson", "confounds", "model_and_confounds"]


@pytest.mark.parametrize("word", ["encoder", "embedding", "pretraining", "PyTorch", "network alone"])
def test_its_report_leaves_out_what_concerns_a_network(fitted, word):
    page = (fitted[1] / "report.html").read_text()
    assert "It is the linear model" in page and word not in page


def test_it_is_registered_and_predicts_as_it_is_evaluated(fitted, strangers, cohort, tmp_path):
    table = parcelle.predict("linear-synthetic", strangers)
    np.testing.assert_allclose(table["score"], fitted[0].model.predict(strangers)["score"], atol=1e-4)
    tested = parcelle.evaluate(fitted[1] / "model", strangers, tmp_path / "tested")
    np.testing.assert_allclose(tested.predictions("model")["score"], table["score"], atol=1e-4)
    assert tested.against_chance.beats
    assert set(parcelle.predict(fitted[1] / "model", cohort)["status"]) == {"seen"}


def test_it_calibrates_and_exports(fitted, strangers, tmp_path):
    before = fitted[0].model.predict(strangers)["score"]
    calibrated = parcelle.calibrate(fitted[1] / "model", strangers, tmp_path / "calibrated")
    assert calibrated.facts["calibrated_on"]["people"] == 40
    parcelle.export_model(fitted[1] / "model", tmp_path / "exported", as_patient_data=True)
    np.testing.assert_allclose(parcelle.predict(tmp_path / "exported", strangers)["score"], before, atol=1e-4)


def test_the_command_needs_no_torch(cohort, tmp_path):
    script = "import sys; from parcelle.cli.main import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    words = ["finetune", "synthetic", "--data", cohort, "--out", tmp_path / "out", "--name", "quick", *QUICK]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Does it beat chance? Yes." in done.stdout


@pytest.mark.parametrize("key", ["mode=full", "linear_start=false"])
def test_keys_that_need_a_network_are_refused(cohort, key):
    with pytest.raises(ParcelleError, match=f"{key} needs a pretrained model"):
        parcelle.finetune("synthetic", data=cohort, overrides=[key])


def test_a_linear_model_is_not_fine_tuned(fitted, strangers):
    with pytest.raises(ParcelleError, match="is a linear model"):
        parcelle.finetune("synthetic", fitted[0].model, strangers)


def test_controls_on_another_atlas_are_named_as_the_cause(cohort, tmp_path):
    patients = edited(cohort, tmp_path / "patients", lambda index: index.assign(diagnosis="patient"))
    parcelle.synth(borrowed := tmp_path / "made", 20, regions=12, seed=3)
    controls = edited(
        borrowed, tmp_path / "controls", lambda index: index.assign(diagnosis="control", cohort="b")
    )
    with pytest.raises(
        ParcelleError, match=r"goes with the atlas \(synthetic12 has control; synthetic20 has pat"
    ):
        parcelle.finetune("synthetic", data=[patients, controls])
