"""Real servers for tests, all on loopback: a two-node Ray, MLflow and an S3 store."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

from parcelle.cluster.session import private_home

S3_KEYS = {
    "AWS_ACCESS_KEY_ID": "parcelle",
    "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
    "AWS_DEFAULT_REGION": "us-east-1",
}

_TWO_NODES = """
import os, pathlib, sys, time
from ray.cluster_utils import Cluster
cluster = Cluster()
node = dict(num_cpus=1, object_store_memory=300_000_000)
cluster.add_node(dashboard_host='127.0.0.1', dashboard_port=int(sys.argv[1]), **node)
os.environ['AWS_SECRET_ACCESS_KEY'] = 'wrong'  # So that there is storage which only one node can see.
cluster.add_node(**node)
pathlib.Path(sys.argv[2]).write_text(cluster.address)
time.sleep(7200)
"""


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def wait_for(condition, what, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.1)
    return found


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return found


@contextmanager
def running(command, log, **environment):
    """A process of ours, which ends with all that it started."""
    with log.open("w") as output:
        env = os.environ | environment
        process = psutil.Popen(
            list(map(str, command)), stdout=output, stderr=subprocess.STDOUT, env=env, cwd=log.parent
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in (process, *process.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


@contextmanager
def two_nodes(folder):
    (port,), address = free_ports(1), folder / "address"
    command = [sys.executable, "-c", _TWO_NODES, port, address]
    with (
        tempfile.TemporaryDirectory("", "ray", "/tmp", ignore_cleanup_errors=True) as short,
        running(command, folder / "log", RAY_TMPDIR=short, **private_home(Path(short)), **S3_KEYS) as process,
    ):
        wait_for(lambda: process.poll() is not None or (address.exists() and address.read_text()), "Ray")
        assert address.exists(), (folder / "log").read_text()
        environment = {"RAY_ADDRESS": address.read_text()}
        yield SimpleNamespace(environment=environment, jobs=f"http://127.0.0.1:{port}", process=process)


@contextmanager
def mlflow_server(folder):
    (port,) = free_ports(1)
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--workers",
        1,
    ]
    stores = [
        "--backend-store-uri",
        f"sqlite:///{folder}/server.db",
        "--artifacts-destination",
        folder / "artifacts",
    ]
    with running([*command, *stores], folder / "mlflow.log", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"):
        wait_for(lambda: answers(port), "MLflow")
        yield f"http://127.0.0.1:{port}"


@contextmanager
def s3_server(folder):
    """SeaweedFS with a bucket called scans. Gives the environment that reaches it."""
    from pyarrow import fs

    key, secret = S3_KEYS["AWS_ACCESS_KEY_ID"], S3_KEYS["AWS_SECRET_ACCESS_KEY"]
    user = {
        "name": "test",
        "credentials": [{"accessKey": key, "secretKey": secret}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(names))
    command = [
        "weed",
        "server",
        "-s3",
        f"-dir={folder}",
        f"-s3.config={folder}/s3.json",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
    ]
    command += [
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-s3.port.iceberg=0",
        "-master.peers=none",
    ]
    with running(
        command + [f"-{name}={port}" for name, port in zip(names, ports, strict=True)], folder / "weed.log"
    ):
        wait_for(lambda: answers(ports[0]), "SeaweedFS")
        endpoint = f"http://127.0.0.1:{ports[0]}"
        options = {"region": "us-east-1", "endpoint_override": endpoint, "allow_bucket_creation": True}
        fs.S3FileSystem(access_key=key, secret_key=secret, **options).create_dir("scans")
        yield S3_KEYS | {"AWS_ENDPOINT_URL": endpoint}
