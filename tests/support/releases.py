"""What each release stored, and the outputs that it gave: the fixtures in tests/releases."""

import json
import shutil
import sqlite3
from contextlib import closing
from functools import cached_property
from pathlib import Path

import numpy as np

import parcelle

FOLDER = Path(__file__).parents[1] / "releases"


class Release:
    def __init__(self, name, people, atlas, regions, volumes=30):
        self.name, self.people, self.atlas, self.regions = name, people, atlas, regions
        self.volumes, self.folder = volumes, FOLDER / name
        self.corpus, self.new_people = self.folder / "corpus", self.folder / "new-people"
        self.bundles = {folder.name: folder for folder in sorted((self.folder / "bundles").iterdir())}
        self.runs = json.loads((self.folder / "runs.json").read_text())
        with np.load(self.folder / "outputs.npz") as outputs:
            self.outputs = dict(outputs)

    @cached_property
    def series(self):
        corpus = parcelle.Corpus(self.new_people)
        return [corpus.series(scan) for scan in corpus.scans["scan"]]

    def copy_home(self, home):
        """Make `home` the PARCELLE_HOME that this release left."""
        shutil.copytree(self.folder / "home", home)
        with closing(sqlite3.connect(home / "mlflow.db")) as database:
            database.executescript((home / "mlflow.sql").read_text().replace("/HOME", str(home)))
        return home

    def gave(self, output, found):
        np.testing.assert_allclose(found, self.outputs[output], atol=1e-4, rtol=1e-4)


FIRST, SECOND, THIRD = RELEASES = [
    Release("0.1.0", 40, "synthetic12", 12),
    Release("0.2.0", 30, "tt", 97),
    Release("0.3.0", 60, "synthetic12", 12, volumes=60),
]
