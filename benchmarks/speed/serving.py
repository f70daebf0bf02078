"""Requests to a real `mlflow models serve` on loopback, beside nilearn's pipeline behind the same JSON."""

import json
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.speed.peers import fitted_pipelines, listed, read
from benchmarks.speed.timing import median_ms
from parcelle.core.wording import counted
from parcelle.tracking.client import connect
from tests.support.servers import answers, free_ports, running, wait_for

_MOST_SCANS = 200


def _ours(port: int, body: bytes) -> object:
    request = Request(f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request) as response:
        return json.load(response)


@threadpool_limits.wrap(1)
def _theirs(pipeline: Any, body: bytes) -> object:
    series = [np.array(each, "f4") for each in json.loads(body)["inputs"]]
    return json.loads(json.dumps(pipeline.decision_function(series).tolist()))


def over_rest(model: str, root: Path) -> Iterator[tuple[str, float, float]]:
    """For two of the new scans and for many: how many, our seconds, and the other's."""
    with connect() as client:
        folder = client.download_artifacts(client.get_model_version(model, "1").run_id, "model", root)
    rows, (port,) = listed(root / "new-files")[0], free_ports(1)
    scans, params = read(root / "new-files", rows[:_MOST_SCANS]), rows[["atlas", "site"]].iloc[0].to_dict()
    pipeline = fitted_pipelines(root)[params["atlas"]]
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", folder, "--env-manager", "local"]
    log, path = root / "server.log", os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with running([*command, "--host", "127.0.0.1", "--port", port], log, PATH=path):
        wait_for(lambda: answers(port), log.read_text, 120)
        for some in (scans[:2], scans):  # nilearn refuses a single scan.
            body = json.dumps({"inputs": [each.tolist() for each in some], "params": params}).encode()
            took = median_ms(
                {"ours": partial(_ours, port, body), "theirs": partial(_theirs, pipeline, body)}, 3
            )
            yield counted(len(some), "scan"), took["ours"] / 1e3, took["theirs"] / 1e3
