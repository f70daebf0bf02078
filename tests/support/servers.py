"""Real servers for tests, all on loopback: a two-node Ray, MLflow and an S3 store."""

import ipaddress
import json
import os
import re
import secrets
import select
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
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
import os, pathlib, signal, sys, time, uuid
from ray.cluster_utils import Cluster
cluster = Cluster()
node = dict(num_cpus=1, object_store_memory=int(sys.argv[3]), dashboard_agent_listen_port=0)
cluster.add_node(dashboard_host='127.0.0.1', dashboard_port=int(sys.argv[1]), **node)
os.environ['AWS_SECRET_ACCESS_KEY'] = 'wrong'  # So that there is storage which only one node can see.
# A node unpacks a job's files over what is there, so in a shared folder it would delete a running job's.
add = lambda **more: cluster.add_node(runtime_env_dir_name=uuid.uuid4().hex, **node, **more)
second = add()
signal.signal(signal.SIGUSR1, lambda *_: second.kill_all_processes(check_alive=False))
signal.signal(signal.SIGUSR2, lambda *_: add(wait=False))
pathlib.Path(sys.argv[2]).write_text(cluster.address)
time.sleep(86400)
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


def addresses(processes):
    """Both ends of all their sockets."""
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found |= {end.ip for each in process.net_connections() for end in (each.laddr, each.raddr) if end}
    return {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in found}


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
def two_nodes(folder, object_store=300_000_000):
    """Its `process` kills the second node on SIGUSR1, and adds another on SIGUSR2."""
    (port,), address = free_ports(1), folder / "address"
    command = [sys.executable, "-c", _TWO_NODES, port, address, object_store]
    with (
        tempfile.TemporaryDirectory("", "ray", "/tmp", ignore_cleanup_errors=True) as short,
        running(command, folder / "log", RAY_TMPDIR=short, **private_home(Path(short)), **S3_KEYS) as process,
    ):
        wait_for(lambda: process.poll() is not None or (address.exists() and address.read_text()), "Ray")
        assert address.exists(), (folder / "log").read_text()
        environment = {"RAY_ADDRESS": address.read_text()}
        yield SimpleNamespace(environment=environment, jobs=f"http://127.0.0.1:{port}", process=process)


@contextmanager
def growing_cluster(folder, resources):
    """A head with no cores, and Ray's autoscaler, which may start one node on this machine.

    Ray's `AutoscalingCluster` would do this too, but it begins by stopping every Ray on the machine.
    """
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider

    (port,) = free_ports(1)
    worker = resources | {"object_store_memory": 100_000_000}
    config = {
        "cluster_name": "growing",
        "max_workers": 1,
        "provider": {
            "type": "external",  # The type `fake_multinode` reads a file that Ray's wheel lacks.
            "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider",
            "gcs_address": f"127.0.0.1:{port}",
            "disable_node_updaters": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": worker, "node_config": {}, "max_workers": 1},
        },
        "cluster_synced_files": [],
        "file_mounts": {},
        **{f"{part}setup_commands": [] for part in ("", "head_", "worker_")},
    }
    (folder / "cluster.json").write_text(json.dumps(config))
    command = [
        Path(sys.executable).with_name("ray"),
        "start",
        "--head",
        "--block",
        f"--port={port}",
        "--num-cpus=0",
    ]
    command += [
        "--include-dashboard=false",
        "--object-store-memory=100000000",
        "--autoscaling-config=cluster.json",
    ]
    settings = dict.fromkeys(
        ("RAY_FAKE_CLUSTER", "RAY_enable_autoscaler_v2", "AUTOSCALER_UPDATE_INTERVAL_S"), "1"
    )
    settings |= dict.fromkeys(
        ("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), FAKE_HEAD_NODE_ID
    )
    log = folder / "log"
    with (
        tempfile.TemporaryDirectory("", "ray", "/tmp", ignore_cleanup_errors=True) as short,
        running(command, log, RAY_TMPDIR=short, **private_home(Path(short)), **settings) as process,
    ):
        wait_for(lambda: process.poll() is not None or "runtime started" in log.read_text(), log.read_text)
        assert process.poll() is None, log.read_text()
        yield SimpleNamespace(address=f"127.0.0.1:{port}", process=process)


@contextmanager
def counting_proxy(url, refuse=lambda request: None):
    """Passes connections on to a server of ours, and lists the HTTP `requests` that it sees.

    It answers a request itself if `refuse`, given the request's start, returns a status and an S3 error code.
    """
    requests, port = [], int(url.rpartition(":")[2])

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                other = {self.request: server, server: self.request}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(2**20):
                    if source is self.request and (start := re.match(rb"([A-Z]+ \S+) HTTP/1", data)):
                        requests.append(start[1])
                        if answer := refuse(data):
                            body = b"<Error><Code>%s</Code></Error>" * (not data.startswith(b"HEAD"))
                            body = body and body % answer[1]
                            head = b"HTTP/1.1 %d No\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
                            self.request.sendall(head % (answer[0], len(body)) + body)
                            return
                    other[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield SimpleNamespace(address=f"127.0.0.1:{proxy.server_address[1]}", requests=requests)
        finally:
            proxy.shutdown()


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
        "-volume.max=200",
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
