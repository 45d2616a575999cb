"""Runs the metric stores and the service example on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
PROMETHEUS_FLAGS = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.enable-remote-write-receiver"]
# Prometheus takes a series' samples only in order, hence one queue.
AGENT_FLAGS = ["-opentelemetry.usePrometheusNaming", "-remoteWrite.forcePromProto", "-remoteWrite.queues=1"]


@dataclass(frozen=True)
class Server:
    """A running program."""

    name: str
    url: str
    process: subprocess.Popen[bytes]

    def api(self, path: str, **parameters: object) -> dict[str, Any]:
        """Call Prometheus's HTTP API."""
        try:
            with HTTP.open(f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(parameters)}", timeout=30) as response:
                return dict(json.load(response)["data"])
        except urllib.error.HTTPError as error:
            sys.exit(f"{self.name} rejected {parameters}: {error.read().decode()}")

    def stop(self) -> None:
        """Send SIGTERM, and wait until the program has flushed and gone."""
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()


@dataclass(frozen=True)
class Servers:
    """Starts programs in `directory`. They stop when `stack` closes."""

    directory: Path
    stack: ExitStack

    def start(self, program: Path, listen_flag: str, *flags: str, **variables: str) -> Server:
        """Start a program on a free port, with none of this process's settings, and wait until it listens."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        log = self.directory / f"{port}.log"
        with log.open("w") as output:
            command = [str(program), f"{listen_flag}=127.0.0.1:{port}", *flags]
            environment = {"PATH": os.defpath, **variables}
            process = subprocess.Popen(command, cwd=self.directory, env=environment, stdout=output, stderr=output)
        server = Server(program.name, f"http://127.0.0.1:{port}", process)
        self.stack.callback(server.stop)
        deadline = time.monotonic() + 30
        while process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return server
            time.sleep(0.05)
        sys.exit(f"{program} did not start:\n{log.read_text()}")

    def stores(self, programs: Path, rules: Path) -> tuple[Server, Server, str]:
        """Start VictoriaMetrics and Prometheus. Give them, and an OTLP endpoint that feeds both."""
        victoria = self.start(programs / "victoria-metrics", "-httpListenAddr", "-search.latencyOffset=0s")
        (self.directory / "prometheus.yml").write_text(json.dumps({"rule_files": [str(rules)]}))
        prometheus = self.start(programs / "prometheus", "--web.listen-address", *PROMETHEUS_FLAGS)
        writes = [f"-remoteWrite.url={store.url}/api/v1/write" for store in (victoria, prometheus)]
        agent = self.start(programs / "vmagent", "-httpListenAddr", *AGENT_FLAGS, *writes)
        return victoria, prometheus, f"{agent.url}/opentelemetry/v1/metrics"
