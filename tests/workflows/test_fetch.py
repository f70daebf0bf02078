"""nilearn's real downloader, against a server of the test's own on loopback."""

import logging

import numpy as np
import pytest
from numpy.testing import assert_allclose

from parcelle.cli.main import main
from parcelle.core.storage import locked
from parcelle.corpus.store import Corpus
from tests.support.mirror import SERIES, abide_mirror


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # main() takes the logger over, which would hide other tests' messages from pytest.
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(logging.getLogger("parcelle"), name, getattr(logging.getLogger("parcelle"), name))
    with abide_mirror() as state:
        yield state


def fetch(mirror, folder, *options):
    places = ["--out", str(folder / "corpus"), "--downloads", str(folder / "downloads")]
    return main(["fetch", "abide", "--url", mirror.url, *places, *options])


def test_a_broken_download_goes_on_where_it_stopped(mirror, tmp_path, capsys):
    mirror.break_at = "0050003"
    assert fetch(mirror, tmp_path) == 1
    said = capsys.readouterr().err
    assert "CC BY-NC-SA" in said and "Run the command again" in said
    assert not (tmp_path / "corpus").exists()

    mirror.break_at, mirror.requests = None, []
    assert fetch(mirror, tmp_path) == 0
    ((name, start),) = mirror.requests
    assert name == "B_0050003_rois_cc200.1D" and start > 0
    corpus = Corpus(tmp_path / "corpus")
    assert corpus.scans[["cohort", "subject", "DX_GROUP"]].values.tolist() == [
        ["abide", "0050001", 1],
        ["abide", "0050003", 2],
    ]
    assert_allclose(corpus.matrix("0050003_cc200"), np.corrcoef(SERIES["B_0050003"].T), atol=1e-6)


def test_a_few_people_can_be_fetched_first_and_the_rest_added(mirror, tmp_path):
    for options, scans in ((["--subjects", "1"], 1), ([], 2)):
        assert fetch(mirror, tmp_path, *options) == 0
        assert len(Corpus(tmp_path / "corpus").scans) == scans


def test_mistakes_are_refused_before_any_download(mirror, tmp_path, capsys):
    assert fetch(mirror, tmp_path, "--atlas", "cc20") == 1
    assert "Did you mean cc200" in capsys.readouterr().err
    (tmp_path / "corpus").write_text("taken")
    assert fetch(mirror, tmp_path) == 1
    assert mirror.requests == []


def test_two_commands_do_not_download_into_one_folder(mirror, tmp_path, capsys):
    with locked(f"the downloads in {tmp_path / 'downloads'}"):
        assert fetch(mirror, tmp_path) == 1
    assert "Another command" in capsys.readouterr().err and mirror.requests == []
