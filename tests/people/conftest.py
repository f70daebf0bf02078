import numpy as np
import pytest

from tests.support.people import corpus_of, scan_of


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """Rulings and runs of one test must not reach another."""
    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="package")
def studies(tmp_path_factory):
    """Two studies that number their people from 0. The second's 0 and 1 are the first's 10 and 11."""

    def reprocessed(number):
        """The same recording through another pipeline: global signal removed, fewer volumes, more noise."""
        scan = scan_of(number)[8:]
        return (
            scan - scan.mean(axis=1, keepdims=True) + np.random.default_rng(number).normal(0, 0.4, scan.shape)
        )

    folder = tmp_path_factory.mktemp("studies")
    first = corpus_of(folder / "first", list(map(scan_of, range(60))), range(60))
    return first, corpus_of(folder / "second", list(map(reprocessed, (10, 11, *range(100, 138)))), range(40))
