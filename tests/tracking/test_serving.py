"""A registered model, loaded by MLflow and behind a real `mlflow models serve` on loopback."""

import ast
import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pandas as pd
import pytest
from packaging.utils import canonicalize_name

import parcelle
from parcelle.tracking.client import connect
from tests.support.servers import answers, free_ports, running, wait_for


@pytest.fixture(scope="module")
def folder(placed_model, tmp_path_factory):
    """The fine-tuned model as MLflow stores it."""
    with connect() as client:
        run = client.get_model_version(placed_model.tuned, "1").run_id
        return Path(client.download_artifacts(run, "model", tmp_path_factory.mktemp("served")))


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """Two scans and some noise, each of another length."""
    corpus = parcelle.synth(tmp_path_factory.mktemp("scans") / "corpus", 2, atlases="tt", effect=2, seed=1)
    first, second = (corpus.series(scan).astype(float) for scan in corpus.scans["scan"])
    return [first, second[:120], np.random.default_rng(0).normal(size=(80, 97))]


@pytest.fixture(scope="module")
def post(folder):
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", folder, "--env-manager", "local"]
    log, path = folder.parent / "log", os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def post(**body):
        request = Request(
            f"http://127.0.0.1:{port}/invocations",
            json.dumps(body, default=np.ndarray.tolist).encode(),
            {"Content-Type": "application/json"},
        )
        with build_opener(ProxyHandler({})).open(request) as response:
            return json.load(response, parse_constant=pytest.fail)["predictions"]

    with running([*command, "--host", "127.0.0.1", "--port", port], log, PATH=path) as server:
        wait_for(lambda: answers(port) or server.poll() is not None, log.read_text)
        assert server.poll() is None, log.read_text()
        yield post


SITE = {"site": "site1"}
REQUESTS = {
    "list": lambda scans: {"inputs": scans, "params": SITE},
    "instances": lambda scans: {"instances": scans, "params": {"atlas": "tt", **SITE}},
    "rows": lambda scans: {"inputs": [{"series": each, **SITE} for each in scans]},
    "columns": lambda scans: {"inputs": {"series": scans, "atlas": "tt", **SITE}},
    "records": lambda scans: {
        "dataframe_records": [{"series": each, "atlas": "tt", **SITE} for each in scans]
    },
    "split": lambda scans: {
        "dataframe_split": {"columns": ["series", "site"], "data": [[each, "site1"] for each in scans]}
    },
}


@pytest.mark.parametrize("form", REQUESTS)
def test_rest_gives_predicts_table_for_scans_of_unequal_length(placed_model, post, scans, form):
    expected = parcelle.load(placed_model.tuned).predict(scans, site="site1")
    assert expected["status"].tolist() == ["ok", "ok", "unfamiliar"]
    found = pd.DataFrame(post(**REQUESTS[form](scans)))
    pd.testing.assert_frame_equal(
        found, pd.DataFrame(json.loads(expected.to_json(orient="records"))), atol=1e-4
    )


def test_rest_takes_matrices_and_subjects_and_gives_embeddings_on_request(placed_model, post, scans):
    model, matrix = parcelle.load(placed_model.tuned), np.corrcoef(scans[0].T)
    matrix[3] = matrix[:, 3] = np.nan
    sent = np.where(np.isnan(matrix), None, matrix)
    (row,) = post(inputs=[{"matrix": sent, "subject": "sub-01"}])
    assert (row["subject"], row["score"]) == (
        "sub-01",
        pytest.approx(model.predict([matrix])["score"][0], abs=1e-4),
    )
    found = post(inputs=[sent, scans[1]], params={"output": "embeddings"})
    np.testing.assert_allclose(found, model.embed([matrix, scans[1]]), atol=1e-4)


BAD_REQUESTS = {
    "too few regions": (lambda scans, _: {"inputs": [scans[0][:, 1:]]}, "96 regions"),
    "a bare scan": (lambda scans, _: {"inputs": scans[0]}, "goes in a list"),
    "a number": (lambda *_: {"inputs": 3}, "Give scans"),
    "no scans": (lambda *_: {"inputs": []}, "Give scans"),
    "another column": (lambda scans, _: {"inputs": [{"scan": scans[0]}]}, "column named `series`"),
    "a corpus's path": (lambda _, path: {"inputs": {"series": path}}, "not an array of numbers"),
    "an unknown output": (
        lambda scans, _: {"inputs": scans, "params": {"output": "all"}},
        "predictions or embeddings",
    ),
    "an unknown head": (lambda scans, _: {"inputs": scans, "params": {"target": "age"}}, "no head age"),
}


@pytest.mark.parametrize(("body", "cause"), BAD_REQUESTS.values(), ids=BAD_REQUESTS)
def test_a_bad_request_gets_its_cause_and_opens_no_corpus(placed_model, post, scans, body, cause):
    with pytest.raises(HTTPError, match="400") as refusal:
        post(**body(scans, os.fspath(placed_model.corpus)))
    assert cause in json.load(refusal.value)["message"]


def test_in_python_mlflow_gives_the_very_table(placed_model, folder, scans):
    import mlflow.pyfunc
    from mlflow.pyfunc import scoring_server

    loaded, model = mlflow.pyfunc.load_model(str(folder)), parcelle.load(placed_model.tuned)
    for request in (scans, pd.DataFrame({"series": scans}, [7, 8, 9]), {"series": scans}):
        pd.testing.assert_frame_equal(loaded.predict(request, params={"atlas": "tt"}), model.predict(scans))
    np.testing.assert_array_equal(
        loaded.predict(scans[:1], params={"output": "embeddings"}), model.embed(scans[:1])
    )
    assert scoring_server.parse_tf_serving_input.__module__.startswith("mlflow.")


def test_the_requirements_hold_all_that_serving_imports(folder, scans):
    np.save(folder.parent / "scan.npy", scans[0])
    script = f"""
import sys, numpy, parcelle
from parcelle.tracking.serving import answer
model = parcelle.load({str(folder / "artifacts" / "bundle")!r})
for atlas in ('tt', 'aal'):
    answer(model, [numpy.load('scan.npy').repeat(2, axis=1)[:, : 97 if atlas == 'tt' else 116]], dict(atlas=atlas))
print(*(module.__file__ for name, module in sys.modules.items() if name.startswith('parcelle')), sep='\\n')
"""
    files = subprocess.check_output([sys.executable, "-c", script], cwd=folder.parent, text=True).splitlines()
    statements = [each for file in files for each in ast.parse(Path(file).read_text()).body]
    names = [each.module for each in statements if isinstance(each, ast.ImportFrom)]
    names += [alias.name for each in statements if isinstance(each, ast.Import) for alias in each.names]
    imported = {name.partition(".")[0] for name in names} - {"parcelle", *sys.stdlib_module_names}
    owners = metadata.packages_distributions()
    logged = {
        canonicalize_name(line.partition("==")[0])
        for line in (folder / "requirements.txt").read_text().split()
    }
    assert "torch" in imported
    assert {canonicalize_name(owners[name][0]) for name in imported} | {"mlflow"} <= logged
