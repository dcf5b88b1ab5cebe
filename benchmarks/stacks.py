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
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from string import Template

import psutil

ROOT = Path(__file__).parent.parent
FRAMEWORKS = ("flask", "fastapi")
TEXTBOOK_WORKER = {"flask": "gevent", "fastapi": "uvicorn_worker.UvicornWorker"}
SERVER_CORE, LOAD_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))

_ports = itertools.count(10000 + os.getpid() % 40 * 500)


def pinned(core: int, *command: str | Path) -> list[str]:
    return ["taskset", "-c", str(core), *map(str, command)]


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


@contextmanager
def generate(framework: str, **answers: str) -> Iterator[Service]:
    if SERVER_CORE == LOAD_CORE:
        raise SystemExit("the benchmarks need two cores: one for the server, one for the load")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with tempfile.TemporaryDirectory() as folder:
        answers |= {"project_name": "shop", "framework": framework}
        command = [sys.executable, "-m", "cookiecutter", str(ROOT), "--no-input", "-o", folder]
        command += [f"{name}={value}" for name, value in answers.items()]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        root = Path(folder, "shop")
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
        return sum(process.memory_full_info().pss for process in self.processes()) / 2**20


@contextmanager
def ours(service: Service, settings: Mapping[str, str] | None = None) -> Iterator[Stack]:
    """As shipped: the access log, metrics and request id are on."""
    port, metrics = free_port(), f"127.0.0.1:{free_port()}"
    environ = {"PORT": str(port), "METRICS_BIND": metrics, "APP_MODULE": service.app}
    with _running(
        service, [service.root / ".venv/bin/serve"], {**environ, **(settings or {})}
    ) as p:
        yield once_idle(Stack(f"http://127.0.0.1:{port}", [p], f"http://{metrics}/metrics"))


@contextmanager
def textbook(service: Service, settings: Mapping[str, str] | None = None) -> Iterator[Stack]:
    port, app_port = free_port(), free_port()
    gunicorn: list[str | Path] = [service.root / ".venv/bin/gunicorn", service.app, "--workers=3"]
    gunicorn += [f"--worker-class={TEXTBOOK_WORKER[service.framework]}", "--no-control-socket"]
    gunicorn += [f"--bind=127.0.0.1:{app_port}", "--worker-connections=10000", "--backlog=4096"]
    gunicorn += ["--graceful-timeout=2"]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        template = Template((ROOT / "benchmarks/textbook.conf").read_text())
        Path(folder, "nginx.conf").write_text(template.substitute(port=port, app_port=app_port))
        nginx: list[str | Path] = ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        leaders = [
            stack.enter_context(_running(service, c, settings or {})) for c in (gunicorn, nginx)
        ]
        yield once_idle(Stack(f"http://127.0.0.1:{port}", leaders))


@contextmanager
def _running(
    service: Service, command: list[str | Path], environ: Mapping[str, str]
) -> Iterator[psutil.Process]:
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            pinned(SERVER_CORE, *command),
            cwd=service.root,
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


def once_idle(stack: Stack) -> Stack:
    """Wait until it answers and uses no CPU: every worker has started, and has no backlog."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        before = _cpu_seconds(stack)
        time.sleep(0.25)
        with suppress(OSError):
            urllib.request.urlopen(f"{stack.url}/healthz", timeout=5).close()
            if _cpu_seconds(stack) - before < 0.05:
                return stack
    raise TimeoutError(f"{stack.url} did not start")


def _cpu_seconds(stack: Stack) -> float:
    total = 0.0
    for process in stack.processes():
        with suppress(psutil.NoSuchProcess):
            total += process.cpu_times().user + process.cpu_times().system
    return total
