"""Write the folder 0.3.0 beside this file: tiny synthetic work as that release stored it, and its outputs.

It runs on that release alone. Only the models that need geometry have it, since it takes most of the room.
"""

import shutil
import tempfile

from freezing import NARROW, QUICK, WITH_GENERATOR, Freezer, predicted

import parcelle

DESIGN = {"regions": 12, "volumes": 60, "sites": 2}
PLACED = {"atlases": ["tt"], "volumes": 60, "sites": 1, "effect": 3.0}
FOLDS = ["folds.repeats=1"]
CONTROLS = "diagnosis == 'control'"


def keep_unlabelled_work(release):
    """A restorer and norms, on an atlas with geometry."""
    cohort = parcelle.synth(release.work / "placed", 48, seed=4, **PLACED)
    people = parcelle.synth(release.out / "placed-people", 12, seed=5, **PLACED)
    for name, config, settings in [
        ("restorer", "restorer", []),
        ("norms", "default", [f"norms.where={CONTROLS}"]),
    ]:
        version = parcelle.pretrain(config, cohort, name, [*QUICK, *settings])
        shutil.copytree(release.model_of(version.name), release.out / "bundles" / name)
    bundles = release.out / "bundles"
    restored = parcelle.restore(bundles / "restorer", people, release.out / "restored", shrink=True)
    release.outputs["restored"] = restored.matrix(restored.scans["scan"][0])
    found = parcelle.deviations(bundles / "norms", people, "deviations", CONTROLS)
    release.outputs["deviations"] = found.people["deviation"].to_numpy(float)


def main(release):
    data, work = release.corpus.location, release.work
    release.keep_pretrained("transformer", NARROW)
    release.keep_pretrained("autoencoder", WITH_GENERATOR)
    release.keep_generated(as_patient_data=True)
    release.keep_unbroken_runs()
    keep_unlabelled_work(release)
    parcelle.finetune("synthetic", data=data, out="linear", overrides=FOLDS)
    shutil.copytree(work / "linear/model", release.out / "bundles/linear")
    release.outputs["predictions/linear"] = predicted(parcelle.predict("linear/model", release.others))

    release.enter_home()
    version = parcelle.pretrain("default", data, "brain", [*QUICK, "targets=[synthetic,age]"])
    parcelle.promote_model("brain", "champion")
    release.keep_bundle("default", release.model_of("brain"))
    for head in ("synthetic", "age"):
        release.outputs[f"heads/{head}"] = predicted(parcelle.predict(version, release.others, target=head))
    # Other people than those whose labels the carried heads have seen.
    clinic = parcelle.synth(work / "clinic", 40, effect=3.0, seed=2, **DESIGN)
    parcelle.finetune("synthetic", "brain", clinic, "finetuned", FOLDS)
    release.keep_tuned("finetuned", work / "finetuned/model")
    site = parcelle.synth(work / "site", 16, effect=3.0, seed=3, **DESIGN)
    parcelle.calibrate("brain-synthetic", site, "calibrated")
    release.keep_tuned("calibrated", work / "calibrated")
    release.finish()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Freezer("0.3.0", scratch, 60, **DESIGN))
