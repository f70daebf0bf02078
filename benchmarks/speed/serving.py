"""One request to a real `mlflow models serve` on loopback, beside nilearn's pipeline behind the same JSON."""

import json
import os
import pickle
import sys
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.speed.peers import each_atlas
from benchmarks.speed.timing import median_ms
from parcelle.tracking.client import connect
from tests.support.servers import answers, free_ports, running, wait_for


def over_rest(model: str, root: Path) -> tuple[float, float]:
    """Seconds for all the new scans on the first atlas: ours, and the other's."""
    with connect() as client:
        folder = client.download_artifacts(client.get_model_version(model, "1").run_id, "model", root)
    atlas, _, scans = next(each_atlas(root / "new-files"))
    body = json.dumps({"inputs": [each.tolist() for each in scans], "params": {"atlas": atlas}}).encode()
    pipeline, (port,) = pickle.loads((root / "pipelines.pickle").read_bytes())[atlas], free_ports(1)
    request = Request(f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"})

    def ours() -> object:
        with build_opener(ProxyHandler({})).open(request) as response:
            return json.load(response)

    @threadpool_limits.wrap(1)
    def theirs() -> object:
        series = [np.array(each) for each in json.loads(body)["inputs"]]
        return json.loads(json.dumps(pipeline.decision_function(series).tolist()))

    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", folder, "--env-manager", "local"]
    log, path = root / "server.log", os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
    with running([*command, "--host", "127.0.0.1", "--port", port], log, PATH=path, **quiet):
        wait_for(lambda: answers(port), log.read_text, 60)
        took = median_ms({"ours": ours, "theirs": theirs}, 3)
    return took["ours"] / 1e3, took["theirs"] / 1e3
