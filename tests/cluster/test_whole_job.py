"""From files to predictions on a real head and second node, with S3 as storage."""

import logging
import os
import re
import shutil
import time

import numpy as np
import pandas as pd
import psutil
import pytest

import parcelle
from parcelle.cluster.executor import open_executor
from parcelle.cluster.session import ray_session
from parcelle.core.cache import Cache
from parcelle.core.storage import Location
from parcelle.corpus.selection import select
from parcelle.models.catalogue import load_config
from parcelle.models.rows import ConnectivityRows
from parcelle.training.features import cache_features
from tests.support.fmriprep import VOLUMES, write_run
from tests.support.large import MODEL, SCANS, write_files
from tests.support.placed_scans import random_atlas, save, series_at
from tests.support.servers import S3_KEYS, s3_server, two_nodes

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's weed on the PATH"),
]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """A cluster of this file's own, since the last test ends one of its nodes."""
    with (
        s3_server(tmp_path_factory.mktemp("s3")) as environment,
        two_nodes(tmp_path_factory.mktemp("ray")) as cluster,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in environment.items():
            patch.setenv(name, value)
        yield cluster


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "parcelle")
    return caplog


def most_nodes(log):
    """For each kind of pass, the most nodes that one was shared among."""
    found = [each.split(", in parts: ") for each in log.messages if ", in parts: " in each]
    return {name: nodes for nodes, name in sorted((shares.count(" on "), name) for name, shares in found)}


def read_table(file):
    with file.open() as stream:
        return pd.read_parquet(stream)


def whole_job(files, images, atlas, root):
    corpus = parcelle.ingest(files, root / "corpus")
    cut = parcelle.ingest(images, root / "cut", geometry={"mine": atlas})
    quality = parcelle.inspect(corpus.location).scans[["scan", "typicality", "mean_r", "outlier"]]
    with open_executor() as executor:
        scans = select(corpus.location, executor=executor)
        fitted = ConnectivityRows.fit(load_config("gmae", ["input.features=tangent"]), scans)
        cache = cache_features(fitted, scans, Cache(root / "features"))
    parcelle.embed(MODEL, corpus.location, root / "embeddings.parquet")
    parcelle.predict(MODEL, corpus.location, root / "predictions.parquet")
    embeddings = read_table(root / "embeddings.parquet")
    arrays = [
        *(select(each.location).read().triangles for each in (corpus, cut)),
        *fitted.arrays.values(),
        np.stack(embeddings.pop("embedding")),
    ]
    files = [file.read() for file in cache.folder.children()]
    return (
        [corpus.scans, cut.scans, quality, embeddings, read_table(root / "predictions.parquet")],
        arrays,
        files,
    )


def test_both_nodes_share_every_pass_and_the_results_are_one_machines(servers, tmp_path, log, monkeypatch):
    import ray

    labels, centres = random_atlas(30)
    for number in range(24):
        write_run(tmp_path / "images", f"sub-{number}_task-rest", labels, series_at(centres, number, VOLUMES))
    inputs = write_files(tmp_path), tmp_path / "images", save(tmp_path / "mine.nii.gz", labels)
    tables, arrays, files = whole_job(*inputs, Location.of(tmp_path / "alone"))
    assert not most_nodes(log)
    monkeypatch.setenv(
        "PARCELLE_HOME", str(tmp_path / "home")
    )  # Or else the search for duplicates is remembered.
    ray.init(servers.environment["RAY_ADDRESS"], runtime_env={"env_vars": S3_KEYS}, log_to_driver=False)
    try:
        shared = whole_job(*inputs, Location.of("s3://scans/job"))
    finally:
        ray.shutdown()
    for expected, found in zip(tables, shared[0], strict=True):
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    for expected, found in zip(arrays, shared[1], strict=True):
        np.testing.assert_array_equal(found, expected)
    assert shared[2] == files and tables[-1]["score"].count() > SCANS / 2
    passes = (
        "Storing,Reading images,Means,Quality,Motion,Fingerprints,Features,Statuses,Digests,Embeddings,Scores"
    )
    assert most_nodes(log) == dict.fromkeys(passes.split(","), 2)
    assert not [file for file in Location.of("s3://scans/job").files() if "parcelle-blocks" in file]


def test_storage_that_a_node_cannot_reach_leaves_the_work_to_the_driver(servers, tmp_path, log, monkeypatch):
    """The second node has the wrong key."""
    monkeypatch.setenv("RAY_ADDRESS", servers.environment["RAY_ADDRESS"])
    corpus = parcelle.ingest(write_files(tmp_path), "s3://scans/hidden")
    assert re.search("by itself. Node .* cannot open s3://scans/hidden/shards", log.text)
    assert len(select(corpus.location).read()) == SCANS
    assert not most_nodes(log)


def test_a_lost_node_costs_only_its_unfinished_block(servers, large_cohort, tmp_path, log, monkeypatch):
    import ray

    monkeypatch.setenv("RAY_ADDRESS", servers.environment["RAY_ADDRESS"])

    def note(block):
        first = block.scans.index[0]
        with (tmp_path / "started").open("a") as started:
            print(first, file=started)
        time.sleep(1)
        if first >= 4 * 256 and os.environ["AWS_SECRET_ACCESS_KEY"] == "wrong":  # The second node.
            (tmp_path / "lost").touch()
            worker = psutil.Process()
            assert worker.parent().name() == "raylet"
            worker.parent().kill()
            worker.kill()
        return block.read().digests()

    with ray_session(), open_executor() as executor:
        scans = select(large_cohort, executor=executor)
        digests = [digest for _, found in scans.map("Noted", note) for digest in found]
        assert (tmp_path / "lost").exists() and sum(node["Alive"] for node in ray.nodes()) == 1
    assert digests == scans.scans["_digest"].tolist() and "by itself" not in log.text
    assert 9 < len((tmp_path / "started").read_text().split()) <= 11
