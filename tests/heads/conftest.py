"""A model that carries two heads, and cohorts that it has not seen."""

import pytest

import parcelle
from tests.support.carried import QUICK, arrays, without_global_signal


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("heads")


@pytest.fixture(scope="session")
def source(folder):
    return parcelle.synth(folder / "source", 240, atlases=["aal"], effect=0.7, seed=21)


@pytest.fixture(scope="session")
def lab(folder):
    return parcelle.synth(folder / "lab", 120, atlases=["aal", "schaefer100x7"], sites=1, effect=0.7, seed=22)


@pytest.fixture(scope="session")
def model(source):
    return parcelle.load(parcelle.pretrain("default", source, "carrier", [*QUICK, "targets=[synthetic,age]"]))


@pytest.fixture(scope="session")
def other_pipeline(lab, folder):
    people = lab.scans.query("atlas == 'aal'")[["subject", "diagnosis"]]
    series = list(map(without_global_signal, arrays(lab, count=120)))
    return parcelle.ingest(series, folder / "pipeline", people, "aal", subjects=people["subject"].tolist())
