import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

import parcelle
from parcelle.cluster.session import PRIVATE_SETTINGS
from parcelle.workflows.synth import synth
from tests.support.large import SCANS
from tests.support.servers import two_nodes

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")

for inherited in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(inherited, None)
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="", AWS_EC2_METADATA_DISABLED="true"
)
os.environ["OMP_NUM_THREADS"] = "1"  # The models are tiny, and Ray shares the cores.
# Ray reads these once in a process, so they are set before any test imports it.
os.environ.update(PRIVATE_SETTINGS)


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """One PARCELLE_HOME for all tests, since a new registry takes seconds. Give models names of their own."""
    path = tmp_path_factory.mktemp("home")
    os.environ["PARCELLE_HOME"] = str(path)
    return path


@pytest.fixture(scope="session")
def shared():
    """The folder of real scans, which is no part of the project."""
    path = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("the real scans are not here")
    return path


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """The path of a synthetic corpus: 80 people, 20 regions, a strong planted effect. Read it only."""
    path = tmp_path_factory.mktemp("corpora") / "cohort"
    synth(path, scans=80, regions=20, effect=2.0)
    return path


@pytest.fixture(scope="session")
def placed_cohort(tmp_path_factory):
    """The path of a synthetic corpus with geometry: 64 people, each on three atlases. Read it only."""
    path = tmp_path_factory.mktemp("corpora") / "placed"
    synth(path, scans=64, atlases=["aal", "ho", "schaefer100x7"], effect=2.0, seed=3)
    return path


@pytest.fixture(scope="session")
def placed_model(tmp_path_factory):
    """`default` on the atlas tt: its `corpus`, its registered `version`, and the name that it was `tuned` under."""
    corpus = synth(tmp_path_factory.mktemp("placed") / "corpus", 60, atlases="tt", effect=2.0)
    version = parcelle.pretrain("default", corpus, "placed", ["cluster.engine=torch", "train.epochs=1"])
    parcelle.finetune("synthetic", version, corpus, tmp_path_factory.mktemp("tuned"), ["folds.repeats=1"])
    return SimpleNamespace(corpus=corpus, version=version, tuned="placed-synthetic")


@pytest.fixture(scope="session")
def large_cohort(tmp_path_factory):
    """The path of a synthetic corpus with enough scans for a cluster, of 12 regions. Read it only."""
    path = tmp_path_factory.mktemp("corpora") / "large"
    synth(path, scans=SCANS, regions=12, volumes=40, seed=1)
    return path


@pytest.fixture(scope="session")
def ray_cluster(tmp_path_factory, home):
    """A real head and a second node on loopback, with a core each. Tests that use it share it."""
    with two_nodes(tmp_path_factory.mktemp("ray")) as cluster:
        yield cluster


@pytest.fixture
def ray_address(ray_cluster, monkeypatch):
    """Commands in this test use the two-node cluster, as they would a user's."""
    for name, value in ray_cluster.environment.items():
        monkeypatch.setenv(name, value)
    return ray_cluster.environment["RAY_ADDRESS"]
