"""Holds what a run needs (environments, generated projects, PostgreSQL), and starts contenders."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from string import Template

import psutil
import psycopg

from benchmarks import stacks
from benchmarks.database import BUDGET, seeded_database
from benchmarks.shootout import install
from benchmarks.shootout.entries import Contender, Generated, Server
from benchmarks.shootout.plan import PROXIED
from benchmarks.stacks import LOAD_CORE, ROOT, SERVER_CORE, Service, Stack, free_port

STACK_PACKAGES = "flask fastapi gunicorn gevent uvicorn uvloop httptools"
# With SCHED_BATCH, and with a umask that lets nginx's user open the server's socket.
AS_OURS_RUNS = ("sh", "-c", 'umask 0; exec chrt --batch 0 "$@"', "sh")


class Arena(ExitStack):
    def __init__(self, cache: Path) -> None:
        super().__init__()
        self._cache = cache
        self._environments: dict[str, Path] = {}
        self._services: dict[tuple[str, bool], Service] = {}
        self._database: dict[str, str] = {}

    def prepare(self, contender: Contender, with_database: bool) -> dict[str, str]:
        """Install it, and give its versions."""
        if with_database and not self._database:
            self._database = self.enter_context(seeded_database(self._service("flask", True)))
        if isinstance(contender, Server):
            env = self._environments[contender.name] = install.install(contender, self._cache)
            return install.versions(contender, env)
        found: dict[str, str] = {}
        for database in sorted({False, with_database}):
            env = self._service(contender.framework, database).root / ".venv"
            found |= install.python_versions(env, f"{STACK_PACKAGES} sqlalchemy psycopg".split())
        return found

    def postgres_version(self) -> dict[str, str]:
        if not self._database:
            return {}
        with psycopg.connect(self._database["DATABASE_URL"]) as connection:
            return {"PostgreSQL": str(connection.info.server_version // 10000)}

    @contextmanager
    def start(self, contender: Contender, group: str, with_database: bool) -> Iterator[Stack]:
        with ExitStack() as held:
            scratch = Path(held.enter_context(tempfile.TemporaryDirectory()))
            scratch.chmod(0o755)  # started by root, Apache and nginx become another user
            environ = {"TMPDIR": str(scratch), **(self._database if with_database else {})}
            if with_database:
                self._forget_new_books()
            if isinstance(contender, Server):
                stack = self._start_server(held, contender, group, scratch, environ)
            else:
                stack = self._start_generated(held, contender, environ)
            held.callback(_kill, stack, stack.processes())
            yield stack

    def _start_server(
        self, held: ExitStack, server: Server, group: str, scratch: Path, environ: dict[str, str]
    ) -> Stack:
        env, port = self._environments[server.name], free_port()
        app = server.app.books if "DATABASE_URL" in environ else server.app.module
        values: dict[str, object] = {"app": app, "port": port, "processes": server.processes}
        socket, on_socket = scratch / "app.sock", group == PROXIED and "$socket" in server.command
        values |= {"socket": socket, "env": env, "apps": install.APPS, "scratch": scratch}
        if server.config:
            config = Template((install.APPS / server.config).read_text())
            (scratch / server.config).write_text(config.substitute(values))
        environ |= {"PATH": f"{env}/bin:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
        environ |= {"POOL_SIZE": str(BUDGET // server.processes), **server.environ}
        chosen = re.sub(r"\[(.*?)\|(.*?)\]", r"\2" if on_socket else r"\1", server.command)
        command = [*AS_OURS_RUNS, *install.fill(chosen, **values)]
        leaders = [held.enter_context(stacks.running(scratch, command, environ))]
        held.callback(_kill, Stack("", leaders[:1]), [])  # also if it never answers
        if group == PROXIED:
            port, upstream = free_port(), f"unix:{socket}" if on_socket else f"127.0.0.1:{port}"
            config_file = install.APPS / "keepalive.conf"
            nginx = stacks.proxy(config_file, *AS_OURS_RUNS, port=port, upstream=upstream)
            leaders.append(held.enter_context(nginx))
        return stacks.once_idle(Stack(f"http://127.0.0.1:{port}", leaders))

    def _start_generated(self, held: ExitStack, entry: Generated, environ: dict[str, str]) -> Stack:
        with_database = "DATABASE_URL" in environ
        service = self._service(entry.framework, with_database)
        if with_database:
            module = "textbook" if entry.textbook else "books"
            service = replace(service, app=f"apps.{entry.framework}_{module}:app")
        if entry.textbook:
            return held.enter_context(stacks.textbook(service, environ))
        environ["WORKER_MODEL"] = entry.worker_model
        if entry.workers:
            environ["WEB_CONCURRENCY"] = str(entry.workers)
        cores = ",".join(map(str, (SERVER_CORE, LOAD_CORE)[: entry.cores]))
        return held.enter_context(stacks.ours(service, environ, cores))

    def _service(self, framework: str, with_database: bool) -> Service:
        if (framework, with_database) not in self._services:
            project = stacks.generate(framework, database="postgres" if with_database else "none")
            self._services[framework, with_database] = self.enter_context(project)
        return self._services[framework, with_database]

    def _forget_new_books(self) -> None:
        with psycopg.connect(self._database["DATABASE_URL"], autocommit=True) as connection:
            connection.execute("DELETE FROM books WHERE title = 'Emma'")
            connection.execute("VACUUM ANALYZE")


def _kill(stack: Stack, at_start: list[psutil.Process]) -> None:
    """Draining a backlog can take minutes. Those from the start may have been orphaned since."""
    processes = set(at_start)
    for leader in stack.leaders:
        with suppress(psutil.NoSuchProcess):
            processes.update((leader, *leader.children(recursive=True)))
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.suspend()  # or a master might replace a worker before it dies itself
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
