import itertools
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import psycopg
import pytest

from benchmarks.stacks import free_port
from headroom_runtime.config.versions import KNOWN, is_known
from headroom_runtime.postgres import async_pool, local, sync_pool
from tests.runtime.postgres.pools import Ours, Relay
from tests.support.projects import ROOT, installed, run
from tests.support.serving import wait_for

PASSWORD = "s3cr3t@100%/#"
names = (f"shop{number}" for number in itertools.count())


class Postgres(local.Server):
    """As in production: over TCP, with a password."""

    def __init__(self):
        super().__init__(local.private_folder("/tmp"))
        self.port, self.name = free_port(), "postgres"
        self.create("--no-sync", "--auth-host=scram-sha-256")
        self.up()
        self.query(f"CREATE ROLE app SUPERUSER LOGIN PASSWORD '{PASSWORD}'")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.down("immediate")
        shutil.rmtree(self.folder)

    def up(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder} -c fsync=off"
        self.run("pg_ctl", "start", "-D", self.data, "-l", self.log, "-o", options)

    def down(self, mode="fast"):
        self.run("pg_ctl", "stop", "-D", self.data, "-m", mode, check=False)

    def processes(self):
        leader = psutil.Process(int((self.data / "postmaster.pid").read_text().split()[0]))
        return [leader, *leader.children()]

    def connect(self):
        place = {"host": str(self.folder), "port": self.port, "dbname": self.name}
        return psycopg.connect(**place, user="postgres", autocommit=True)

    def query(self, statement):
        with self.connect() as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def connections(self, condition="true"):
        mine = "usename = 'app' AND datname = current_database()"
        return len(self.query(f"SELECT pid FROM pg_stat_activity WHERE {mine} AND {condition}"))

    def use_new_database(self, template="template1"):
        if not (self.data / "postmaster.pid").exists():
            self.up()
        self.name, name = "postgres", next(names)
        self.query(f"CREATE DATABASE {name} TEMPLATE {template}")
        self.name = name
        return self

    def url(self, port=None):
        return f"postgres://app:{PASSWORD}@127.0.0.1:{port or self.port}/{self.name}"


@pytest.fixture(scope="session")
def server():
    with Postgres() as server:
        yield server


@pytest.fixture
def empty(server):
    return server.use_new_database()


@cache
def migrated_template(server, project):
    run([project / ".venv/bin/migrate"], project, DATABASE_URL=server.use_new_database().url())
    return server.name


@pytest.fixture
def postgres(server, project):
    return server.use_new_database(migrated_template(server, project))


@pytest.fixture(scope="module")
def project(shared_folder, framework):
    return installed(shared_folder, framework, "postgres")


@pytest.fixture
def books(serve, postgres, framework):
    """The generated app with /slow?seconds=, not started yet."""
    shutil.copytree(ROOT / "benchmarks/apps", serve.folder / "apps")
    serve.environ |= {"DATABASE_URL": postgres.url(), "APP_MODULE": f"apps.{framework}_books:app"}
    yield serve
    assert "s3cr3t" not in "".join(serve.lines_of("serve.log"))


@pytest.fixture
def sql_service(books, framework):
    shutil.copy(Path(__file__).with_name("apps") / f"{framework}_sql.py", books.folder)
    books.environ["APP_MODULE"] = f"{framework}_sql:app"
    return books


@pytest.fixture
def pgbouncer(server):
    """Its port. Transaction mode, and otherwise the defaults."""
    port = free_port()
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "users").write_text(f'"app" "{PASSWORD}"\n')
        (folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
            "admin_users = app\n"
        )
        owner = local._owner()
        process = subprocess.Popen(["pgbouncer", folder / "ini"], user=owner and owner.pw_uid)
        wait_for(lambda: psutil.Process(process.pid).net_connections())
        yield port
        with suppress(ProcessLookupError):
            process.kill()
        process.wait()


@pytest.fixture
def relay(server):
    relay = Relay(server.port)
    yield relay
    relay.listener.shutdown(socket.SHUT_RDWR)
    relay.listener.close()


@pytest.fixture(params=["blocking", "async", "blocking-unknown", "async-unknown"])
def ours(request, empty, relay, monkeypatch, tmp_path):
    """Each kind of pool, and each again as it is on a version of SQLAlchemy that is not known."""
    kind, _, unknown = request.param.partition("-")
    if unknown:
        monkeypatch.setitem(KNOWN, "sqlalchemy", "<2")
    is_known.cache_clear()
    request.addfinalizer(is_known.cache_clear)
    empty.query(f"ALTER DATABASE {empty.name} SET TimeZone = 'Asia/Kathmandu'")
    (tmp_path / "pyproject.toml").write_text('[tool.headroom]\napp = "a:b"\ninterface = "wsgi"\n')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DATABASE_URL", empty.url(relay.port))
    monkeypatch.setattr("headroom_runtime.postgres.driver.listeners.PING_AFTER", 600)
    ours = Ours(sync_pool if kind == "blocking" else async_pool)
    yield ours
    ours.close()
