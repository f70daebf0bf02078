"""Disks and object stores that fail. The store is a real SeaweedFS, behind a proxy that refuses some requests."""

import gc
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from parcelle.core.errors import ParcelleError
from parcelle.core.output_folder import output_folder
from parcelle.core.storage import Location, StorageError
from parcelle.corpus.selection import select
from parcelle.workflows.synth import synth
from tests.support.servers import counting_proxy, s3_server

DENIED, SLOW_DOWN, TOO_LARGE = (403, b"AccessDenied"), (503, b"SlowDown"), (400, b"InvalidRequest")
LARGE = bytes(range(256)) * 100_000  # Three parts of an upload.


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on the PATH")
    with s3_server(tmp_path_factory.mktemp("s3")) as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        yield environment["AWS_ENDPOINT_URL"]


@pytest.fixture
def folder(store, tmp_path):
    """Gives this test's folder on the store, as seen through a proxy with a rule for refusing."""
    with ExitStack() as stack:

        def through(refuse=lambda request: None):
            proxy = stack.enter_context(counting_proxy(store, refuse))
            return Location(f"s3://scans/{tmp_path.name}?endpoint_override={proxy.address}&scheme=http")

        yield through


def test_a_read_outlasts_an_outage_that_is_longer_than_pyarrow_waits(folder):
    (folder() / "file").write(b"whole")
    end = time.monotonic() + 7
    assert (folder(lambda _: time.monotonic() < end and SLOW_DOWN) / "file").read() == b"whole"


def test_a_store_that_refuses_is_not_a_damaged_corpus(folder):
    synth(folder(), 8, regions=12)
    with pytest.raises(StorageError, match="failed or refused") as refused:
        select(folder(lambda request: b"/shards/" in request and DENIED)).read()
    assert "damaged" not in str(refused.value)
    (folder() / "shards").children()[0].write(b"other")
    with pytest.raises(ParcelleError, match="missing or damaged"):
        select(folder()).read()


def test_files_and_folders_are_published_where_copies_are_refused(folder):
    out = folder(lambda request: b"x-amz-copy-source" in request.lower() and TOO_LARGE)
    with output_folder(out, "embed") as aside:
        (aside / "large").write(LARGE)
    assert out.files() == [".parcelle-embed.json", "large"] and (out / "large").read() == LARGE


@pytest.mark.parametrize("refused", [b"partNumber=2", b"partNumber=3", b"nothing"])
def test_an_upload_that_fails_or_is_interrupted_leaves_the_old_file(folder, refused):
    (folder() / "file").write(b"old")
    answers = [DENIED]
    file = folder(lambda request: refused in request[:500] and answers and answers.pop()) / "file"
    with pytest.raises(KeyboardInterrupt if refused == b"nothing" else StorageError), file.create() as stream:
        for start in range(0, len(LARGE), 2**20):
            stream.write(LARGE[start : start + 2**20])
        if refused == b"nothing":
            raise KeyboardInterrupt
    del stream
    gc.collect()
    assert file.read() == b"old"


def test_a_folder_that_cannot_be_published_shows_no_file_and_loses_none(folder, tmp_path):
    out = folder(lambda request: request.startswith(f"PUT /scans/{tmp_path.name}/b".encode()) and DENIED)
    with (
        pytest.raises(StorageError, match="finished results") as failed,
        output_folder(out, "embed") as aside,
    ):
        for name in "abc":
            (aside / name).write(name.encode())
    assert not [each for each in out.children() if not each.name.startswith(".")]
    assert str(aside) in str(failed.value) and [(aside / name).read() for name in "abc"] == [b"a", b"b", b"c"]


@pytest.mark.parametrize(("options", "said"), [("size=8k", "no room"), ("ro", "Read-only")])
def test_from_python_a_full_or_read_only_disk_is_a_parcelle_error(options, said, cohort, tmp_path):
    on_disk = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o {options} none "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*on_disk, "true"]).returncode:
        pytest.skip("a disk cannot be mounted here")
    script = f"""
import os, numpy, parcelle, pytest
series = list(numpy.random.default_rng(0).normal(size=(20, 100, 30)))
def refused(function, *given, **options):
    with pytest.raises(parcelle.ParcelleError, match="{said}"):
        function(*given, **options)
refused(parcelle.synth, "{tmp_path}/synth", 20)
refused(parcelle.ingest, series, "{tmp_path}/ingested", atlas="mine", subjects=range(20))
os.environ["PARCELLE_HOME"] = "{tmp_path}"
refused(parcelle.inspect, "{cohort}")
"""
    done = subprocess.run([*on_disk, sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
