"""Write the folder 0.2.0 beside this file: tiny synthetic work as that release stored it, and its outputs.

It runs on commit ddc83ef alone, with that commit's `platform` on PYTHONPATH and its `examples/plugin` installed.
"""

import tempfile

from freezing import NARROW, QUICK, WITH_GENERATOR, Freezer, predicted

import parcelle

DESIGN = {"atlases": ["tt"], "volumes": 30, "sites": 2}
PLUGIN = ["model.encoder=chebyshev", "model.order=3", "model.width=8", "objective.kind=edges"]
FOLDS = ["folds.repeats=1"]


def main(release):
    data, work = release.corpus.location, release.work
    release.keep_pretrained("transformer", [*NARROW, "model.readout=mean"])
    release.keep_pretrained("plugin", PLUGIN, config="gmae")
    release.keep_pretrained("autoencoder", WITH_GENERATOR)
    release.keep_generated(as_patient_data=True)
    release.keep_unbroken_runs()
    tuning = ["mode=full", "train.epochs=2", "linear_start=false"]
    parcelle.finetune("age", "transformer", data, "finetuned-network", [*FOLDS, *tuning])
    release.keep_tuned("finetuned-network", work / "finetuned-network/model")

    release.enter_home()
    version = parcelle.pretrain("default", data, "brain", [*QUICK, "targets=[synthetic,age]"])
    parcelle.promote_model("brain", "champion")
    release.keep_bundle("default", next((work / "home/runs").glob("brain-*")) / "model")
    for head in ("synthetic", "age"):
        table = parcelle.predict(version, release.others, target=head)
        release.outputs[f"heads/{head}"] = predicted(table)
    # Other people than those whose labels the carried heads have seen.
    clinic = parcelle.synth(work / "clinic", 30, effect=3.0, seed=2, **DESIGN)
    parcelle.finetune("synthetic", "brain", clinic, "finetuned", FOLDS)
    release.keep_tuned("finetuned", work / "finetuned/model")
    site = parcelle.synth(work / "site", 12, effect=3.0, seed=3, **DESIGN)
    parcelle.calibrate("brain-synthetic", site, "calibrated")
    release.keep_tuned("calibrated", work / "calibrated")
    release.finish()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Freezer("0.2.0", scratch, 30, **DESIGN))
