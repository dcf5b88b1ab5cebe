"""Run a `headroom` command against a `serve` of its own, on a free port: `make find`."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from headroom_runtime.config.setting_files import from_file
from headroom_runtime.control import placement
from headroom_runtime.errors import ConfigError
from headroom_runtime.logs import text_line
from headroom_runtime.project import find_project, with_dotenv
from headroom_runtime.serve.startup.preflight import is_listening

LOG = Path("capacity.log")
HOST = "127.0.0.1"
DATABASE_SETTINGS = ("DATABASE_URL", "DATABASE_URL_FILE")
STORE_HOST = re.compile(r"(.*_)?(DB|DATABASE|POSTGRES|MYSQL|MONGO|REDIS)_(HOST|SERVER)")
STORE_URL = re.compile(
    r"(postgres(ql)?|postgis|mysql|mariadb|mssql|oracle|sqlite|mongodb|rediss?|valkeys?|amqps?)"
    r"(\+\w+)?://"
)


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


def stored_database(root: Path) -> dict[str, str]:
    """What `.env` says of the database. It is for development, and its rows may matter."""
    others = {name: value for name, value in os.environ.items() if name not in DATABASE_SETTINGS}
    return {k: v for k, v in with_dotenv(root, others).items() if k in DATABASE_SETTINGS}


def dotenv_guard(root: Path) -> dict[str, str]:
    """Keeps an app's own `load_dotenv(override=True)` from bringing that database back."""
    return {"PYTHON_DOTENV_DISABLED": "1"} if stored_database(root) else {}


def announce_database(root: Path, has_scratch: bool) -> None:
    """Names one that the environment gives, and refuses to fall back on that of `.env`."""
    url = os.environ.get("DATABASE_URL", "").strip()
    if path := os.environ.get("DATABASE_URL_FILE"):
        url = from_file("DATABASE_URL", path, url)
    if url:
        message = f"Loading the database in the environment's DATABASE_URL, {_address(url)}"
        print(f"{message}; what the load writes stays in it", file=sys.stderr)
    elif stored_database(root) and not has_scratch:
        raise ConfigError(
            "the load would overload the database that .env names, and write to it; name one that "
            "can take that on the command line, as in `make find DATABASE_URL=...`"
        )


def refuse_other_stores(root: Path) -> None:
    """Such as the app's own SQLALCHEMY_DATABASE_URI, which no scratch database stands in for."""
    replaced = [*stored_database(root).values(), os.environ.get("DATABASE_URL")]
    for name, value in with_dotenv(root, os.environ).items():
        is_replaced = os.environ.get(name) or any(url and url in value for url in replaced)
        if value and (STORE_URL.match(value) or STORE_HOST.fullmatch(name)) and not is_replaced:
            raise ConfigError(
                f"the load would write to the store in .env's {name}; name one that can take that "
                f"on the command line, as in `make find {name}=...`"
            )


def _address(url: str) -> str:
    """Any kind of database's. A password may hold any character, so it runs to the last "@"."""
    scheme, is_url, rest = url.partition("://")
    if not is_url or not re.fullmatch(r"[\w+]+", scheme) or re.search(r"\?\w+=.*@", rest):
        return "which cannot be shown without its password"
    place, *parameters = re.split(r"[?&;]", rest.rpartition("@")[2])
    shown = [each for each in parameters if each.startswith(("host=", "port=", "dbname="))]
    return f"{scheme}://{'***@' if '@' in rest else ''}{place}?{'&'.join(shown)}".rstrip("?")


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
        root = find_project().root
        refuse_other_stores(root)
        if placement.LOCAL_DATABASE not in os.environ:
            announce_database(root, has_scratch=False)
        service = Private(os.environ | dotenv_guard(root), LOG)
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
