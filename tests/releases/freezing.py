"""What the scripts that freeze a release share. They run on that release's code, not on today's."""

import json
import os
import re
import shutil
import signal
import sqlite3
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

import parcelle
from parcelle.workflows.generate import generate
from parcelle.workflows.predict import predict
from parcelle.workflows.pretrain import pretrain
from parcelle.workflows.synth import synth

QUICK = ["cluster.engine=torch", "train.epochs=2", "train.batch_size=8"]
NARROW = ["model.width=8", "model.layers=2", "model.heads=2"]
COARSE = [
    "autoencoder.regions=8",
    "autoencoder.latents=4",
    "autoencoder.gradients=3",
    "autoencoder.encoder={layers: 2, width: 8, heads: 2, feed_forward: 8}",
    "autoencoder.decoder={layers: 1, width: 8, heads: 2, feed_forward: 8}",
]
WITH_GENERATOR = [*COARSE, "autoencoder.diffusion={epochs: 3, steps: 100}"]
RUNS = {"default": [*QUICK, "train.epochs=4"], "transformer": [*QUICK, *NARROW, "train.epochs=4"]}


class Freezer:
    """Writes a release's folder: a corpus, new people, bundles, a PARCELLE_HOME, and what each gave."""

    def __init__(self, release, work, people, **design):
        self.out, self.work = Path(__file__).resolve().parent / release, Path(work)
        os.chdir(work)
        os.environ["PARCELLE_HOME"] = str(self.work / "scratch")
        self.corpus = synth(self.out / "corpus", people, effect=3.0, **design)
        self.others = synth(self.out / "new-people", 6, effect=3.0, seed=1, **design)
        self.series = [self.others.series(scan) for scan in self.others.scans["scan"]]
        self.outputs = {"matrix": self.corpus.matrix(self.corpus.scans["scan"][0])}

    def keep_bundle(self, name, folder):
        shutil.copytree(folder, self.out / "bundles" / name)
        self.outputs[f"embeddings/{name}"] = parcelle.load(folder).embed(self.series)

    def keep_pretrained(self, name, settings, config=None):
        pretrain(config or name, self.corpus.location, name, [*QUICK, *settings])
        self.keep_bundle(name, self.model_of(name))

    def model_of(self, name):
        runs = Path(os.environ["PARCELLE_HOME"], "runs").iterdir()
        (run,) = (run for run in runs if run.name.rpartition("-")[0] == name)
        return run / "model"

    def keep_tuned(self, name, folder):
        self.keep_bundle(name, folder)
        self.outputs[f"predictions/{name}"] = predicted(predict(folder, self.others.location))

    def keep_generated(self, **options):
        corpus = generate("autoencoder", 3, self.work / "generated", seed=1, **options)
        self.outputs["generated"] = np.array([corpus.matrix(scan) for scan in corpus.scans["scan"]])

    def keep_unbroken_runs(self):
        for name, settings in RUNS.items():
            version = pretrain(name, self.corpus.location, f"unbroken-{name}", settings)
            self.outputs[f"resumed/{name}"] = parcelle.load(version.uri).embed(self.series)

    def enter_home(self):
        """What is registered from here on is frozen."""
        os.environ["PARCELLE_HOME"] = str(self.work / "home")

    def finish(self):
        """Stop each run at its tenth step, and write the home, with placeholders for this machine's paths."""
        for name, settings in RUNS.items():
            with suppress(KeyboardInterrupt):
                pretrain(name, self.corpus.location, f"stopped-{name}", settings, _stop_midway)
        home = self.work / "home"
        (home / "mlflow.sql").write_text("\n".join(sqlite3.connect(home / "mlflow.db").iterdump()))
        unwanted = shutil.ignore_patterns("mlflow.db", "*lock*", "cache", "__pycache__")
        shutil.copytree(home, self.out / "home", ignore=unwanted)
        for file in (self.out / "home").rglob("*"):
            if file.name in ("mlflow.sql", "MLmodel", "run.json"):
                text = file.read_text().replace(str(home), "/HOME").replace(str(self.out), "/RELEASE")
                text = text.replace(str(Path(parcelle.__file__).parent), "/PACKAGE")
                file.write_text(re.sub(rf"{tempfile.gettempdir()}/tmp\w+", "/SCRATCH", text))
        np.savez_compressed(self.out / "outputs.npz", **self.outputs)
        (self.out / "runs.json").write_text(json.dumps(RUNS))


def predicted(table):
    return table.get("probability", table["prediction"]).to_numpy(float)


def _stop_midway(report):
    if report.step == 10:
        signal.raise_signal(signal.SIGINT)
