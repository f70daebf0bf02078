from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import parcelle
from parcelle.corpus.selection import select

CONTROLS = "diagnosis == 'control'"


@pytest.fixture(scope="session")
def normed(tmp_path_factory):
    """A `model` with norms from 150 controls on tt, its `home` corpus, and a `lab` with one other site."""
    folder = tmp_path_factory.mktemp("norms")
    home = parcelle.synth(folder / "home", 300, atlases="tt", volumes=120, effect=2.0)
    keys = ["train.epochs=0", f"norms.where={CONTROLS}"]
    model = parcelle.load(parcelle.pretrain("default", home, "normed", keys))
    lab = parcelle.synth(folder / "lab", 120, atlases=["tt", "ho"], sites=1, volumes=120, effect=2.0, seed=5)
    return SimpleNamespace(model=model, home=home, lab=lab)


@pytest.fixture(scope="session")
def arrays(normed):
    """The lab's controls on tt, without dead regions: their `series`, and a table of `people`."""
    scans = select(normed.lab, f"{CONTROLS} and dead_regions == 0 and age > 11 and age < 67", ["tt"])
    people = pd.DataFrame(scans.scans[["age", "sex", "motion"]]).reset_index(drop=True)
    return SimpleNamespace(
        series=[np.array(each, float) for each in scans.read(series=True).series], people=people
    )
