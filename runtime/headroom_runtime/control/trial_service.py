"""A `serve` of a command's own, which listens on free ports of loopback alone."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from headroom_runtime.control.placement import Placement
from headroom_runtime.logs import text_line
from headroom_runtime.project import Project, find_project
from headroom_runtime.serve.startup.preflight import is_listening
from headroom_runtime.tooling import migration_files, stores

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

    def has_started(self) -> bool:
        """Waits until it listens, or has ended."""
        while not is_listening(HOST, self.port):
            if self.process.poll() is not None:
                return False
            time.sleep(0.1)
        return True

    def print_log(self, heading: str) -> None:
        text = "\n".join(map(text_line, self.log.read_text(errors="replace").splitlines()))
        print(f"{heading}:", *text.split("\n")[-LOG_LINES_SHOWN:], sep="\n", file=sys.stderr)

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()


def serve_command(project: Project, programs: Path, *database_flags: str) -> list[str]:
    """Where the project has a database, a scratch one stands in for that of `.env`."""
    if not project.has_database:
        return [str(programs / "serve")]
    database = [str(programs / "python"), "-m", "headroom_runtime.postgres", "--scratch"]
    return [*database, *database_flags, str(programs / "serve")]


class Databases:
    """That of the base, if there is one, and then that of the working tree."""

    def __init__(
        self,
        environ: Mapping[str, str],
        placement: Placement,
        cleanup: ExitStack,
        base: Path | None = None,
    ) -> None:
        project, self._cleanup, count = find_project(), cleanup, 2 if base else 1
        self._placement = placement
        is_given = stores.announce_database(project.root, has_scratch=project.has_database)
        is_shared = is_given or not project.has_database
        self._unapplied = migration_files.changed(base, project.root) if base and is_shared else []
        self.variables: list[dict[str, str]] = [{}] * count  # that lead each service to its own
        self._describers: list[Callable[[], dict[str, Any]]] = [dict] * count
        if project.has_database:
            measured = import_module("headroom_runtime.control.postgres.measured")  # others lack it
            sides = (
                [measured.given()] * count
                if is_given
                else measured.seeded(environ, placement.spare_cpus(), cleanup, base)
            )
            self._describers = [describe for _, describe in sides]
            self.variables = [
                cleanup.enter_context(stores.in_place_of_dotenv(url, project.root))
                for url, _ in sides
            ]

    def prepare(self) -> dict[str, str]:
        """Call once the services have started. Gives the variables for the load tool."""
        facts = [describe() for describe in self._describers]
        facts[-1]["unapplied"] = self._unapplied
        for each in facts:
            if server := each.get("pid"):
                is_copy = "inspector" in each
                each["is_kept_away"] = self._placement.keep_away(server, is_copy, self._cleanup)
        file = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()), "databases.json")
        file.write_text(json.dumps(facts))
        return self.variables[-1] | {"HEADROOM_DATABASES": str(file)}


def run_load(command: list[str], flags: list[str], environ: Mapping[str, str]) -> int:
    end = command.index("--") if "--" in command else len(command)  # the rest is the locustfile's
    load = subprocess.Popen([*command[:end], *flags, *command[end:]], env={**os.environ, **environ})
    try:
        return load.wait()
    finally:
        load.terminate()
        load.wait()
