import numpy as np
import pytest

import parcelle
from parcelle import ParcelleError
from tests.support.carried import ill


@pytest.mark.parametrize("controls", [None, "diagnosis == 'control'"])
@pytest.mark.parametrize("change", ["pipeline", "atlas"])
def test_calibration_gives_the_others_diagnoses_about_as_specific_as_at_home(
    model, lab, other_pipeline, change, controls, tmp_path
):
    data, atlas = (other_pipeline, "aal") if change == "pipeline" else (lab, "schaefer100x7")
    few = [f"data.atlases=[{atlas}]", "data.where=subject <= 'synthetic-00040'"]
    parcelle.calibrate(model, data, tmp_path / "local", controls, few, target="synthetic")
    said, patients = parcelle.load(tmp_path / "local").predict(data, atlas), ill(data, atlas)
    used = (np.arange(120) < 40) & (~patients if controls else True)
    assert said["status"].tolist() == np.where(used, "seen", "ok").tolist()
    at_home = model.predict(lab, "aal", target="synthetic")
    specificity = [(each["prediction"][~patients & ~used] == "control").mean() for each in (said, at_home)]
    assert (
        specificity[0] > min(specificity[1], 0.8) - 0.2
        and (said["prediction"][patients & ~used] == "patient").mean() > 0.4
    )
    before = model.predict(data, atlas, target="synthetic")["score"]
    assert said["score"].corr(before) == pytest.approx(1)


@pytest.mark.parametrize(
    ("cohort", "controls", "message"),
    [
        ("source", None, "trained on this person's label"),
        ("lab", "diagnosis == 'control' and subject <= 'synthetic-00007'", "5 or more people"),
        ("lab", "age < 0", "No scan passes --controls"),
        ("lab", "years < 0", "--controls names a column years"),
    ],
)
def test_calibrating_needs_new_people_and_enough_of_them(model, cohort, controls, message, request, tmp_path):
    with pytest.raises(ParcelleError, match=message):
        parcelle.calibrate(
            model, request.getfixturevalue(cohort), tmp_path / "out", controls, target="synthetic"
        )
    assert not (tmp_path / "out").exists()
