"""Start the generated stack, or the textbook one, on one pinned core."""

import itertools
import os
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from string import Template

import psutil

from headroom_runtime import plan

ROOT = Path(__file__).parent.parent
RELEASE = "91f3994"  # the last released commit
FRAMEWORKS = ("flask", "fastapi")
MODELS = {"gevent": "flask", "threads": "flask", "asgi": "fastapi"}  # each with its framework
THREADS = plan.THREADS["wsgi"]  # of each worker, under WORKER_MODEL=threads
TEXTBOOK_WORKER = {"flask": "gevent", "fastapi": "uvicorn_worker.UvicornWorker"}
SERVER_CORE, LOAD_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))

_ports = itertools.count(10000 + os.getpid() % 40 * 500)


def pinned(cores: int | str, *command: str | Path) -> list[str]:
    return ["taskset", "-c", str(cores), *map(str, command)]


def prepare_machine() -> None:
    if SERVER_CORE == LOAD_CORE:
        raise SystemExit("the benchmarks need two cores: one for the server, one for the load")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def free_port() -> int:
    """Never the same twice, and below the range from which outgoing connections take theirs."""
    while True:
        port = next(_ports)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


@dataclass(frozen=True)
class Service:
    """A generated project, and the app that both stacks serve from its environment."""

    framework: str
    root: Path
    app: str


def write_project(folder: str, template: Path = ROOT, /, **answers: str) -> Path:
    command = [sys.executable, "-m", "cookiecutter", str(template), "--no-input", "-o", folder]
    command += ["project_name=shop", *(f"{name}={value}" for name, value in answers.items())]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return Path(folder, "shop")


@contextmanager
def released_template(commit: str = RELEASE) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


@contextmanager
def generate(framework: str, template: Path = ROOT, /, **answers: str) -> Iterator[Service]:
    prepare_machine()
    with tempfile.TemporaryDirectory() as folder:
        root = write_project(folder, template, framework=framework, **answers)
        sync = ["uv", "sync", "--quiet", "--no-dev"]
        subprocess.run(sync, cwd=root, env=os.environ | {"VIRTUAL_ENV": ".venv"}, check=True)
        shutil.copytree(ROOT / "benchmarks/apps", root / "apps")
        yield Service(framework, root, f"apps.{framework}_app:app")


@dataclass(frozen=True)
class Stack:
    url: str
    leaders: list[psutil.Process]
    metrics_url: str | None = None

    def processes(self) -> list[psutil.Process]:
        return [p for leader in self.leaders for p in (leader, *leader.children(recursive=True))]

    def memory_mb(self) -> float:
        return self._total(lambda process: process.memory_full_info().pss) / 2**20

    def cpu_seconds(self) -> float:
        return self._total(lambda process: sum(process.cpu_times()[:2]))

    def _total(self, reading: Callable[[psutil.Process], float]) -> float:
        total = 0.0
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                total += reading(process)
        return total


@contextmanager
def ours(
    service: Service, settings: Mapping[str, str] | None = None, cores: int | str = SERVER_CORE
) -> Iterator[Stack]:
    """As shipped: the access log, metrics and request id are on."""
    port, metrics = free_port(), f"127.0.0.1:{free_port()}"
    environ = {"PORT": str(port), "METRICS_BIND": metrics, "APP_MODULE": service.app}
    environ |= settings or {}
    with running(service.root, [service.root / ".venv/bin/serve"], environ, cores) as p:
        yield once_idle(Stack(f"http://127.0.0.1:{port}", [p], f"http://{metrics}/metrics"))


@contextmanager
def textbook(
    service: Service,
    settings: Mapping[str, str] | None = None,
    threads: int = 0,
    workers: int = 3,
    cores: int | str = SERVER_CORE,
) -> Iterator[Stack]:
    port, app_port = free_port(), free_port()
    gunicorn: list[str | Path] = [service.root / ".venv/bin/gunicorn", service.app]
    worker = "gthread" if threads else TEXTBOOK_WORKER[service.framework]
    gunicorn += [f"--worker-class={worker}", f"--threads={threads or 1}", "--no-control-socket"]
    gunicorn += [f"--bind=127.0.0.1:{app_port}", "--worker-connections=10000", "--backlog=4096"]
    gunicorn += [f"--workers={workers}", "--graceful-timeout=2"]
    with (
        running(service.root, gunicorn, settings or {}, cores) as app,
        proxy(ROOT / "benchmarks/textbook.conf", port=port, app_port=app_port) as nginx,
    ):
        yield once_idle(Stack(f"http://127.0.0.1:{port}", [app, nginx]))


@contextmanager
def proxy(config: Path, *prefix: str, **values: object) -> Iterator[psutil.Process]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)  # root's nginx keeps large bodies here as `nobody`
        Path(folder, "nginx.conf").write_text(Template(config.read_text()).substitute(values))
        command = [*prefix, "nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        with running(Path(folder), command, {}) as nginx:
            yield nginx


@contextmanager
def running(
    folder: Path,
    command: Sequence[str | Path],
    environ: Mapping[str, str],
    cores: int | str = SERVER_CORE,
) -> Iterator[psutil.Process]:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            pinned(cores, *command),
            cwd=folder,
            env={**os.environ, **environ},
            stdout=log,
            stderr=log,
        )
        try:
            yield psutil.Process(process.pid)
        except Exception as error:
            log.seek(0)
            error.add_note(log.read(4000).decode(errors="replace"))
            raise
        finally:
            process.terminate()
            process.wait()


def once_idle(stack: Stack, seconds: float = 60) -> Stack:
    """Wait until it answers and uses no CPU: every worker has started, and has no backlog."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if any(leader.status() == psutil.STATUS_ZOMBIE for leader in stack.leaders):
            raise ChildProcessError("the server exited")
        before = stack.cpu_seconds()
        time.sleep(0.25)
        with suppress(OSError):
            urllib.request.urlopen(f"{stack.url}/healthz", timeout=min(seconds, 5)).close()
            if stack.cpu_seconds() - before < 0.05:
                return stack
    raise TimeoutError(f"{stack.url} did not start")
