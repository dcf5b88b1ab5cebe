"""The development database, for people and their tools: `make db`, `db-up` and `db-down`."""

import argparse
import json
import secrets
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo

from headroom_runtime.errors import ConfigError
from headroom_runtime.postgres import local
from headroom_runtime.postgres.settings import DatabaseSettings
from headroom_runtime.project import find_project
from headroom_runtime.tooling.programs import exit_on_errors, run

FIRST_PORT = 5433  # a system's own PostgreSQL may want 5432


@contextmanager
def _running(folder: Path) -> Iterator[str]:
    """Only a new one is migrated: looking at a database should not change it."""
    is_new = not (folder / "server/data").exists()
    with local.kept(folder) as url:
        if is_new:
            migrate = ["env", f"DATABASE_URL={url}", str(Path(sys.executable).with_name("migrate"))]
            subprocess.run(migrate, stdout=sys.stderr)
        yield url


def psql(folder: Path, given: str | None, arguments: list[str]) -> int:
    with nullcontext(given) if given else _running(folder) as url:
        parameters = DatabaseSettings(url).parameters()
        # Other users can read a command line.
        secret = {"PGPASSWORD": parameters.pop("password")} if "password" in parameters else {}
        program = shutil.which("psql") or str(local.binaries() / "psql")
        return run([program, "--dbname", make_conninfo("", **parameters), *arguments], secret)


def up(folder: Path, port: int | None) -> str:
    """The URL stays the same from one start to the next, so an IDE is set up once."""
    with _running(folder) as url:
        server, saved = local.Server((folder / "server").resolve()), folder / "address.json"
        address = json.loads(saved.read_text()) if saved.exists() else {}
        port = port or address.get("port") or next(filter(_is_free, range(FIRST_PORT, 2**16)))
        password = address.get("password") or secrets.token_urlsafe()
        if server.tcp_port() != port:
            if not _is_free(port):
                raise ConfigError(
                    f"port {port} is taken, or not allowed; name another with DB_PORT=..."
                )
            saved.write_text(json.dumps({"port": port, "password": password}))
            with psycopg.connect(url) as connection:
                connection.execute(sql.SQL("ALTER ROLE postgres PASSWORD {}").format(password))
            server.listen(port)
        server.stay_up().touch()
    return f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres"


def down(folder: Path) -> None:
    if (folder / "server/data/postmaster.pid").exists():
        with local.kept(folder):  # which stops it, unless a command is still using it
            local.Server((folder / "server").resolve()).stay_up().unlink(missing_ok=True)


def _is_free(port: int) -> bool:
    with suppress(OSError, OverflowError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def main() -> int:
    parser = argparse.ArgumentParser(prog="make db", description=__doc__)
    parser.add_argument("--port", type=int)
    parser.add_argument("action", choices=("psql", "up", "down"))
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for psql")
    options = parser.parse_args()
    with exit_on_errors():
        folder, given = find_project().root / ".postgres", DatabaseSettings.load().database_url
        if options.action == "psql":
            return psql(folder, given, options.arguments)
        if options.action == "up":
            print(up(folder, options.port))
            print("It runs until `make db-down`.", file=sys.stderr)
        else:
            down(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
