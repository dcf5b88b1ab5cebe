"""A `serve` of a command's own, which listens on free ports of loopback alone."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from headroom_runtime.logs import text_line
from headroom_runtime.project import find_project
from headroom_runtime.serve.startup.preflight import is_listening

HOST = "127.0.0.1"
LOG_LINES_SHOWN = 30


class TrialService:
    def __init__(self, environ: Mapping[str, str], log: Path) -> None:
        with socket.create_server((HOST, 0)) as one, socket.create_server((HOST, 0)) as other:
            self.port, metrics = one.getsockname()[1], f"{HOST}:{other.getsockname()[1]}"
        addresses = {"BIND_ADDRESS": HOST, "PORT": str(self.port), "METRICS_BIND": metrics}
        self.environ, self.log = {**environ, **addresses, "DRAIN_DELAY": "0"}, log
        has_tls = find_project().environ().get("TLS_CERT_FILE", "").strip()
        self.url = f"{'https' if has_tls else 'http'}://{HOST}:{self.port}"
        self.tls_flags = ["--insecure"] if has_tls else []
        self.flags = ["--metrics", f"http://{metrics}", *self.tls_flags]

    def start(self, command: list[str], folder: Path | None = None) -> None:
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, env=self.environ, stdout=log, stderr=log
            )

    def has_started(self, name: str) -> bool:
        """Waits, and prints the end of the log if it does not start."""
        while not is_listening(HOST, self.port):
            if self.process.poll() is not None:
                print(f"{name} did not start:\n{self.end_of_log()}", file=sys.stderr)
                return False
            time.sleep(0.1)
        return True

    def end_of_log(self) -> str:
        text = "\n".join(map(text_line, self.log.read_text(errors="replace").splitlines()))
        return "\n".join(text.split("\n")[-LOG_LINES_SHOWN:])

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()


def run_load(command: list[str], flags: list[str], environ: Mapping[str, str]) -> int:
    end = command.index("--") if "--" in command else len(command)  # the rest is the locustfile's
    load = subprocess.Popen([*command[:end], *flags, *command[end:]], env={**os.environ, **environ})
    try:
        return load.wait()
    finally:
        load.terminate()
        load.wait()
