"""Run a `headroom` command against a `serve` of its own, on a free port: `make find`."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from headroom_runtime.control import placement
from headroom_runtime.errors import ConfigError
from headroom_runtime.logs import text_line
from headroom_runtime.preflight import is_listening
from headroom_runtime.project import find_project

LOG = Path("capacity.log")
HOST = "127.0.0.1"


class Private:
    """A `serve` that listens on free ports of loopback alone."""

    def __init__(self, environ: Mapping[str, str], log: Path) -> None:
        with socket.create_server((HOST, 0)) as one, socket.create_server((HOST, 0)) as other:
            self.port, metrics = one.getsockname()[1], f"{HOST}:{other.getsockname()[1]}"
        private = {"BIND_ADDRESS": HOST, "PORT": str(self.port), "METRICS_BIND": metrics}
        self.environ, self.log = {**environ, **private, "DRAIN_DELAY": "0"}, log
        tls = bool(find_project().environ().get("TLS_CERT_FILE", "").strip())
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self.port}"
        self.flags = ["--metrics", f"http://{metrics}", *["--insecure"] * tls]

    def start(self, command: list[str], folder: Path | None = None) -> Self:
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, env=self.environ, stdout=log, stderr=log
            )
        return self

    def has_started(self, name: str) -> bool:
        """Waits, and prints the end of the log if it does not start."""
        while not is_listening(HOST, self.port):
            if self.process.poll() is not None:
                text = "\n".join(map(text_line, self.log.read_text(errors="replace").splitlines()))
                print(f"{name} did not start:", *text.split("\n")[-30:], sep="\n", file=sys.stderr)
                return False
            time.sleep(0.1)
        return True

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


def main(command: list[str]) -> int:
    serve = str(Path(sys.executable).with_name("serve"))
    try:
        service = Private(os.environ, LOG)
    except ConfigError as error:
        print(f"serve: {error}", file=sys.stderr)
        return 2
    environ = service.environ
    if not (config := _settings(serve, environ)):
        return 2
    is_sized = bool(find_project().environ().get("APP_CPUS", "").strip())
    if not is_sized and command[1:2] == ["find"]:
        environ["APP_CPUS"], is_sized = "1", True
        config = _settings(serve, environ) or config
    place = placement.divide(config["app_cpus"]) if is_sized else placement.Place()

    print(f"Starting the service in production mode; its log is {LOG}", file=sys.stderr)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with place.for_service():
        service.start([serve])
    described = {
        "pid": service.process.pid,
        "cpus": config["app_cpus"],
        "pinned_to": len(place.service) or None,
        "workers": config["web_concurrency"],
        "db_connections": config.get("db_max_connections"),
        "caveat": place.caveat,
    }
    try:
        if not service.has_started("The service"):
            return 2
        flags = ["--base-url", service.url, *service.flags]
        if command[1:2] == ["scenario"]:
            flags = [service.url, *(flag for flag in service.flags if flag == "--insecure")]
        return run_load(command, flags, {"HEADROOM_SERVICE": json.dumps(described)})
    except KeyboardInterrupt:
        return 130
    finally:
        service.stop()


def _settings(serve: str, environ: dict[str, str]) -> Any:
    """None if `serve` refuses them, as it then says why."""
    printed = subprocess.run([serve, "--print-config"], env=environ, stdout=subprocess.PIPE)
    return None if printed.returncode else json.loads(printed.stdout)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
