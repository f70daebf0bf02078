"""Write the folder 0.1.0 beside this file: tiny synthetic work as that release stored it, and its outputs.

It runs on commit 8738d25 alone, with that commit's `platform` on PYTHONPATH.
"""

import tempfile

from freezing import COARSE, NARROW, QUICK, WITH_GENERATOR, Freezer

from parcelle.workflows.finetune import finetune
from parcelle.workflows.models import promote
from parcelle.workflows.pretrain import pretrain

MODELS = {
    "default": [],
    **dict.fromkeys(["transformer", "brain-hypergfm-diff", "gdt-diff"], NARROW),
    **{name: [*NARROW, "train.epochs=0"] for name in ("braingnn", "brainnettf", "gdc", "adaptive-gdc")},
    **dict.fromkeys(["gae", "graphite", "grale", "gate", "graphmae"], COARSE),
    "autoencoder": WITH_GENERATOR,
}
TUNED = {
    "finetuned-network": ("synthetic", "transformer", ["mode=full", "train.epochs=2", "linear_start=false"]),
    "finetuned-age": ("age", "default", ["confounds.regress=true"]),
}


def main(release):
    data = release.corpus.location
    for name, settings in MODELS.items():
        release.keep_pretrained(name, settings)
    release.keep_generated()
    release.keep_unbroken_runs()
    for name, (recipe, model, settings) in TUNED.items():
        finetune(recipe, model, data, name, ["folds.repeats=1", *settings])

    release.enter_home()
    pretrain("default", data, "brain", QUICK)
    promote("brain", "champion")
    finetune("synthetic", "brain", data, "finetuned", ["folds.repeats=1"])
    for name in ("finetuned", *TUNED):
        release.keep_tuned(name, release.work / name / "model")
    release.finish()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Freezer("0.1.0", scratch, 40, regions=12, volumes=30))
