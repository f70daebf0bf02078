"""After a kill, a full disk or a second command, the old state or the new is whole, and the command finishes."""

import hashlib
import os
import shutil
import signal
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import parcelle
from parcelle.corpus.selection import select
from parcelle.tracking import registry
from tests.support.faults import start
from tests.support.mirror import abide_mirror
from tests.support.restorer import SMALL

pytestmark = pytest.mark.slow

RELEASE = Path(__file__).with_name("releases") / "0.1.0"
DRAWS = int(os.environ.get("FAULT_DRAWS", 3))
FOLDS = "folds.count=2 folds.repeats=1"
QUICK = "cluster.engine=torch train.epochs=2"
CONTROLS = "diagnosis=='control'"
COMMANDS = {  # The commands that wrote the old state, if any did, and last the command under test.
    "synth": ("synth --scans 300 --regions 8 --volumes 20 --out OUT",),
    "generate": ("generate BUNDLES/autoencoder --count 5 --out OUT --as-patient-data",),
    "export": ("models export BUNDLES/gdc OUT --as-patient-data",),
    "ingest": ("ingest INPUTS/first.csv --out OUT",),
    "add": ("ingest INPUTS/first.csv --out OUT", "ingest INPUTS/more.csv --out OUT"),
    "inspect": ("inspect NEW --out OUT", "inspect CORPUS --out OUT"),
    "embed": tuple(f"embed BUNDLES/default --data {data} --out OUT/e.tsv" for data in ("NEW", "CORPUS")),
    "predict": tuple(
        f"predict BUNDLES/{model} --data NEW --out OUT/p.parquet --overwrite"
        for model in ("finetuned-age", "finetuned")
    ),
    "evaluate": tuple(
        f"evaluate BUNDLES/{model} --data NEW --out OUT --overwrite"
        for model in ("finetuned-age", "finetuned")
    ),
    "finetune": tuple(
        f"finetune {recipe} --model BUNDLES/default --data CORPUS --out OUT --overwrite {FOLDS}"
        for recipe in ("age", "synthetic")
    ),
    "analyze": tuple(
        f"analyze BUNDLES/autoencoder --data {data} --out OUT --overwrite" for data in ("NEW", "CORPUS")
    ),
    "pretrain": (f"pretrain default --data CORPUS --name hardy {QUICK}",),
    "calibrate": tuple(
        f"calibrate BUNDLES/{model} --data NEW --site clinic --out OUT --overwrite"
        for model in ("finetuned-age", "finetuned")
    ),
    "fetch": ("fetch abide --url MIRROR --out OUT",),
    "restore": (
        f"pretrain restorer --data CORPUS --name filler {QUICK} {' '.join(SMALL)}",
        "restore filler --data NEW --out OUT --shrink",
    ),
    "deviations": (
        "synth --scans 120 --regions 8 --sites 1 --out INPUTS/healthy",
        "synth --scans 40 --regions 8 --sites 1 --seed 1 --out INPUTS/clinic",
        f"pretrain default --data INPUTS/healthy --name norms {QUICK} norms.where={CONTROLS}",
        f"deviations norms --data INPUTS/clinic --out OUT --controls {CONTROLS} --overwrite",
    ),
    "sweep": (f"sweep INPUTS/grid.yaml --data CORPUS --out OUT {QUICK} {FOLDS}",),
    "demo": ("demo --out OUT",),
}
SLOWEST = ("finetune", "analyze", "evaluate", "deviations", "sweep", "demo")
GRID = "{seeds: [0], grid: {Batch: {small: {train.batch_size: 8}, large: {train.batch_size: 16}}}}"


class Scene:
    """A command, the state before it and the state after it. `reset` goes back to the first."""

    def __init__(self, name, folder, mirror):
        self.name, self.folder, self.random = name, folder, np.random.default_rng(zlib.crc32(name.encode()))
        self.work, self.out, self.home = folder / "work", folder / "work/out", folder / "work/home"
        self.mirror, self.draws = mirror, max(DRAWS - 2 * (name in SLOWEST), 1)
        for table, people in (("first", range(3)), ("more", range(2, 6))):
            for person in people:
                np.save(folder / f"{person}.npy", np.random.default_rng(person).normal(size=(40, 12)))
            rows = [{"path": f"{person}.npy", "subject": person, "atlas": "toy"} for person in people]
            pd.DataFrame(rows).to_csv(folder / f"{table}.csv", index=False)
        (folder / "grid.yaml").write_text(GRID)
        *before, self.command = COMMANDS[name]
        self.work.mkdir()
        for command in before:
            ending = self.start(command)()
            assert ending.status == 0, ending.said
        if self.out.exists():
            (self.out / "figures").mkdir(exist_ok=True)
            (self.out / "figures/mine.txt").write_text("mine")
        shutil.copytree(self.work, folder / "before")
        self.old, self.unbroken = self.state(), self.start()()
        assert self.unbroken.status == 0, self.unbroken.said
        self.new = self.state()
        assert self.new != self.old
        self.largest = max(file.stat().st_size for file in self.work.rglob("*") if file.is_file())

    def start(self, command=None, **fault):
        places = {"OUT": self.out, "INPUTS": self.folder, "BUNDLES": RELEASE / "bundles"}
        places |= {"CORPUS": RELEASE / "corpus", "NEW": RELEASE / "new-people", "MIRROR": self.mirror}
        parts = (word.partition("/") for word in (command or self.command).split())
        return start(
            [f"{places.get(first, first)}{slash}{rest}" for first, slash, rest in parts], self.home, **fault
        )

    def reset(self):
        shutil.rmtree(self.work)
        shutil.copytree(self.folder / "before", self.work)

    def state(self):
        """Its parts, each of which changes in one step. Each of the demo's steps is a command of its own."""
        if self.name == "demo":
            return {
                part.name: self._files(part) for part in self.out.glob("[!.]*") if part.suffix != ".partial"
            }
        if self.name in (
            "ingest",
            "add",
            "fetch",
        ):  # Files that the manifest does not name are no part of it.
            whole, mine = ((self.out / name).exists() for name in ("manifest.json", "figures/mine.txt"))
            return {"corpus": whole and (select(self.out).read().digests(), mine)}
        registered = self._registered() if self.name in ("pretrain", "sweep") else None
        return {"out": self._files(self.out), "registry": registered}

    def _files(self, place):
        files = [file for file in (place, *place.rglob("*")) if file.is_file() and file.suffix != ".partial"]
        return sorted(self._content(file) for file in files if not file.name.startswith(".parcelle"))

    def _content(self, file):
        """Names of shards and of fingerprints, and the salts of models, are random."""
        if file.name == "manifest.json":
            return file.name, parcelle.Corpus(file.parent).fingerprint, *select(file.parent).read().digests()
        if file.parent.name == "shards" or file.name.startswith("scans-") or file.name == "people.json":
            return (file.suffix,)
        if file.name == "arrays.safetensors":
            return file.name, *sorted(zlib.crc32(each.tobytes()) for each in load_file(file).values())
        if file.name == "bundle.json":
            return file.name, *parcelle.load(file.parent).atlases
        return str(file.relative_to(self.out)), hashlib.sha256(file.read_bytes()).hexdigest()

    def _registered(self):
        # MLflow keeps a connection for each path, so each state is read at a path of its own.
        with pytest.MonkeyPatch.context() as patch:
            copy = self.folder / os.urandom(8).hex()
            if not (self.home / "mlflow.db").exists():
                return []
            patch.setenv("PARCELLE_HOME", str(shutil.copytree(self.home, copy)))
            corpus = parcelle.Corpus(RELEASE / "corpus")
            series = [corpus.series(scan) for scan in corpus.scans["scan"][:3]]
            return [parcelle.load(each.uri).embed(series).round(4).tolist() for each in registry.versions()]

    def check(self, *endings):
        for ending in endings:
            assert "unexpected" not in ending.said and "Traceback" not in ending.said, ending.said
        found = self.state()
        for part in {*found, *self.old, *self.new}:
            assert found.get(part) in (self.old.get(part), self.new.get(part)), part
        assert found == self.new or all(ending.status for ending in endings)
        again = self.start()()
        assert again.status == 0 or (found == self.new and "already exists" in again.said), again.said
        assert self.state() == self.new
        assert not [each for each in self.work.rglob("*.partial") if not each.is_relative_to(self.home)]


@pytest.fixture(scope="module", params=COMMANDS)
def scene(request, tmp_path_factory):
    with abide_mirror() as mirror:
        yield Scene(request.param, tmp_path_factory.mktemp(request.param), mirror.url)


def test_a_kill_before_any_write(scene):
    for write in scene.random.permutation(scene.unbroken.writes)[: scene.draws]:
        scene.reset()
        ending = scene.start(kill_at=write + 1)()
        assert ending.status == -signal.SIGKILL, ending.said
        scene.check(ending)


def test_a_full_disk(scene):
    for share in scene.random.random(scene.draws):
        scene.reset()
        ending = scene.start(most_bytes=int(100 * (scene.largest / 100) ** share))()
        assert ending.status in (0, 1)
        scene.check(ending)


def test_two_at_once(scene):
    scene.reset()
    endings = [wait() for wait in (scene.start(), scene.start())]
    assert min(ending.status for ending in endings) == 0
    scene.check(*endings)
