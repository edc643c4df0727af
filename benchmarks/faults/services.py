"""What a study depends on, in forms that can fail: an MLflow server, a disk and a Ray cluster."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import psutil

LOOPBACK = "127.0.0.1"
_NODE_ADDRESS = "127.0.0.2"
"""Also on loopback. Given 127.0.0.1, Ray would look for the machine's outside address."""


class Proxy(ThreadingHTTPServer):
    """Stands in front of an MLflow server, and fails as it is told.

    Attributes:
        fault: None, an HTTP status with which to refuse writes, "down", or "mute". A mute server
            carries a request out and then drops the connection.
        faulted: The number of requests that have met a fault.
    """

    daemon_threads = True

    def __init__(self, upstream_port: int) -> None:
        super().__init__((LOOPBACK, 0), _Forwarder)
        self.upstream_port = upstream_port
        self.fault: int | str | None = None
        self.faulted = 0

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignores the connections of drivers that have been killed."""


class _Forwarder(BaseHTTPRequestHandler):
    server: Proxy

    def forward(self) -> None:
        body, fault = self.rfile.read(int(self.headers["Content-Length"] or 0)), self.server.fault
        is_write = self.command != "GET" and "search" not in self.path
        if fault == "down":
            self.server.faulted += 1
        elif isinstance(fault, int) and is_write:
            self.server.faulted += 1
            self.send_error(fault)
        else:
            upstream = HTTPConnection(LOOPBACK, self.server.upstream_port)
            upstream.request(self.command, self.path, body, dict(self.headers))
            content = (answer := upstream.getresponse()).read()
            if fault == "mute" and is_write:
                self.server.faulted += 1
                return
            self.send_response(answer.status)
            self.send_header("Content-Type", answer.getheader("Content-Type", "text/plain"))
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing."""


@contextmanager
def mlflow_server(folder: Path) -> Iterator[Proxy]:
    """Runs a real MLflow server behind a proxy."""
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{folder}/server.db"]
    command += ["--artifacts-destination", str(folder / "server-files")]
    variables = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(command, env=variables, stdout=log, stderr=log, process_group=0)
    try:
        wait_for_port(port)
        with Proxy(port) as proxy:
            threading.Thread(target=proxy.serve_forever, daemon=True).start()
            yield proxy
            proxy.shutdown()
    finally:
        os.killpg(server.pid, signal.SIGKILL)


@contextmanager
def small_disk(folder: Path) -> Iterator[None]:
    """Mounts a disk at `folder` that is quick to fill."""
    folder.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


class Cluster:
    """A Ray head without CPUs, and two more nodes with one each, all on this machine."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self.address = ""
        self.head: psutil.Popen | None = None
        self.nodes: list[psutil.Popen] = []

    def repair(self) -> None:
        """Starts whatever is not running."""
        if not self.head:
            self.close()
            self.address = f"{_NODE_ADDRESS}:{free_port()}"
            port = self.address.partition(":")[2]
            self.head = self._start("--head", f"--port={port}", "--include-dashboard=false")
        while len(self.nodes) < 2:
            self.nodes.append(self._start(f"--address={self.address}", cpus=1))

    def lose(self, node: psutil.Popen) -> None:
        """Kills all the processes of a node at once."""
        kill_all([node, *node.children(recursive=True)])
        node.wait()
        self.nodes = [other for other in self.nodes if other is not node]
        self.head = None if node is self.head else self.head

    def close(self) -> None:
        for node in filter(None, [*self.nodes, self.head]):
            self.lose(node)

    def _start(self, *flags: str, cpus: int = 0) -> psutil.Popen:
        command = [str(Path(sys.executable).with_name("ray")), "start", "--block", *flags]
        command += [f"--node-ip-address={_NODE_ADDRESS}"]
        command += [f"--num-cpus={cpus}", "--object-store-memory=100000000"]
        command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        log = self._scratch / "node.log"
        with log.open("w") as output:
            variables = os.environ | {
                "PYTHONUNBUFFERED": "1",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            }
            node = psutil.Popen(command, stdout=output, stderr=output, env=variables)
        while "Ray runtime started" not in log.read_text():
            assert node.poll() is None, log.read_text()
            time.sleep(0.1)
        return node


def kill_all(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def wait_for_port(port: int) -> None:
    for _ in range(1_200):
        with suppress(OSError), socket.create_connection((LOOPBACK, port)):
            return
        time.sleep(0.1)
    raise TimeoutError(f"Nothing listens on port {port}.")
