"""A PostgreSQL for development, from the installed binaries. It has no TCP port unless asked."""

import fcntl
import os
import pwd
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from headroom_runtime.errors import ConfigError

TRUST_ONLY_THE_SOCKET = "local all all trust\nhost all all 127.0.0.1/32 md5\n"  # or SCRAM


def binaries() -> Path:
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    # Debian and Red Hat keep them off the PATH.
    others = [*Path("/usr").glob("lib/postgresql/*/bin"), *Path("/usr").glob("pgsql-*/bin")]
    if servers := [folder for folder in others if (folder / "initdb").exists()]:
        return max(servers, key=lambda folder: float(folder.parent.name.removeprefix("pgsql-")))
    raise ConfigError(
        "PostgreSQL is not installed; install it (apt install postgresql, or brew install "
        "postgresql), or set DATABASE_URL"
    )


def _owner() -> pwd.struct_passwd | None:
    """Whom root hands it to, as PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return None
    with suppress(KeyError):
        return pwd.getpwnam("postgres")
    return pwd.getpwnam("nobody")


def user_id() -> int:
    """Whom the server runs as."""
    return owner.pw_uid if (owner := _owner()) else os.geteuid()


def hand_over(*paths: Path) -> None:
    if owner := _owner():
        for path in paths:
            os.chown(path, owner.pw_uid, owner.pw_gid)


def private_folder(parent: str, prefix: str = "headroom-postgres-") -> Path:
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    hand_over(folder)
    return folder


class Server:
    def __init__(self, folder: Path) -> None:
        self.folder, self.data, self.log = folder, folder / "data", folder / "log"

    def run(self, program: str, *arguments: str | Path, check: bool = True) -> bool:
        owner = _owner()
        try:
            result = subprocess.run(
                [binaries() / program, *arguments],
                cwd="/",
                env={k: v for k, v in os.environ.items() if not k.startswith("PG")},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                user=owner.pw_uid if owner else None,
                group=owner.pw_gid if owner else None,
                extra_groups=[] if owner else None,
                start_new_session=True,  # Ctrl-C is for the service, which must drain first
            )
        except OSError as error:
            raise ConfigError(f"PostgreSQL's {program} cannot be run: {error}") from None
        if check and result.returncode:
            log = self.log.read_text(errors="replace")[-1000:] if self.log.exists() else ""
            raise ConfigError(f"{program} failed in {self.folder}:\n{result.stdout}{log}".strip())
        return result.returncode == 0

    def create(self, *flags: str) -> None:
        same_everywhere = ["--username=postgres", "--encoding=UTF8", "--locale=C"]
        self.run("initdb", "-D", self.data, "--auth=trust", *same_everywhere, *flags)

    def start(self, **settings: str) -> str:
        """Start it unless it runs, and give its URL."""
        if not self.run("pg_ctl", "status", "-D", self.data, check=False):
            sockets = private_folder("/tmp")  # a socket's path may have only 100 characters
            # `make seed` locks every table and index at once.
            settings = {"max_locks_per_transaction": "512"} | settings
            flags = [f"--{name}={value}" for name, value in settings.items()]
            options = shlex.join(["-k", str(sockets), "-h", "", "-p", "5432", *flags])
            try:
                self.run("pg_ctl", "start", "-D", self.data, "-l", self.log, "-o", options)
            except ConfigError:
                shutil.rmtree(sockets)
                raise
        return f"postgresql://postgres@:5432/postgres?host={quote(self._sockets())}"

    def listen(self, port: int) -> None:
        """Restart it with a port on loopback too, which needs the password."""
        sockets = Path(self._sockets())
        (rules := sockets / "hba.conf").write_text(TRUST_ONLY_THE_SOCKET)
        rules.chmod(0o644)
        options = ["-k", str(sockets), "-h", "127.0.0.1", "-p", str(port), f"--hba_file={rules}"]
        self.run("pg_ctl", "restart", "-D", self.data, "-l", self.log, "-o", shlex.join(options))
        if port != 5432:  # the socket is named after the port, and its URL must go on working
            (sockets / ".s.PGSQL.5432").unlink(missing_ok=True)
            (sockets / ".s.PGSQL.5432").symlink_to(f".s.PGSQL.{port}")

    def pid(self) -> int:
        return int(self._facts()[0])

    def tcp_port(self) -> int | None:
        port, _, host = self._facts()[3:6]
        return int(port) if host else None

    def stay_up(self) -> Path:
        """While this file exists, `kept` leaves the server running."""
        return Path(self._sockets(), "stay-up")

    def stop(self, mode: str = "fast") -> None:
        with suppress(FileNotFoundError):  # it has stopped already
            sockets = self._sockets()
            self.run("pg_ctl", "stop", "-D", self.data, "-m", mode, check=False)
            shutil.rmtree(sockets)

    def _sockets(self) -> str:
        return self._facts()[4]

    def _facts(self) -> list[str]:
        return (self.data / "postmaster.pid").read_text().splitlines()


@contextmanager
def scratch() -> Iterator[str]:
    """The URL of an empty server, which is deleted afterwards."""
    server = Server(private_folder("/tmp"))
    try:
        server.create("--no-sync")
        yield server.start()
    finally:
        server.stop()
        shutil.rmtree(server.folder)


@contextmanager
def kept(folder: Path) -> Iterator[str]:
    """The URL of the server in `folder`. Commands share it, and the last to end stops it."""
    folder.mkdir(mode=0o700, exist_ok=True)
    home = folder / "server"
    with (folder / "changing.lock").open("w") as changing, (folder / "used.lock").open("w") as used:
        fcntl.flock(changing, fcntl.LOCK_EX)
        fcntl.flock(used, fcntl.LOCK_SH)
        if _owner() and not home.exists():  # the other user may not be let into this folder
            home.unlink(missing_ok=True)
            home.symlink_to(private_folder("/var/lib"))
        server = Server(home.resolve())
        try:
            if not server.data.exists():
                server.create()
            url = server.start()
            fcntl.flock(changing, fcntl.LOCK_UN)
            yield url
        finally:
            fcntl.flock(changing, fcntl.LOCK_EX)
            with suppress(BlockingIOError, FileNotFoundError):  # in use, or stopped already
                fcntl.flock(used, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not server.stay_up().exists():
                    server.stop()
