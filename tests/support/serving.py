"""Run a real `serve`, and talk to it."""

import asyncio
import http.client
import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.stacks import free_port
from tests.support.projects import ENVIRON, ROOT


def wait_for(condition, timeout=45, what=None, every=0.05):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(every)
    return result


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def read(cls, response):
        return cls(response.status, response.headers, response.read())

    def json(self):
        return json.loads(self.body)


def request(port, method, path, body=None, headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request(method, path, body, headers or {})
        return Reply.read(connection.getresponse())
    finally:
        connection.close()


def send_raw(port, data):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        connection.sendall(data)
        response = http.client.HTTPResponse(connection, method=data.split(b" ")[0].decode())
        response.begin()
        return Reply.read(response)


async def burst(port, paths, over=0, together=False):
    """The statuses of GETs on a connection each, begun evenly within `over` seconds.

    With `together`, none is sent until every connection is open.
    """
    all_open = asyncio.Barrier(len(paths) if together else 1)

    async def get(number, path):
        await asyncio.sleep(over * number / len(paths))
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        await all_open.wait()
        writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        reply = await reader.read()
        writer.close()
        return int(reply[9:12])

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return await asyncio.gather(*(get(*item) for item in enumerate(paths)))


class OnThreads(str):
    """The name of a framework, for a `serve` with WORKER_MODEL=threads."""


class Serve:
    """It uses the shared project's environment, in a folder of its own that a test may change."""

    def __init__(self, project, framework, folder):
        self.program, self.folder = project / ".venv/bin/serve", folder
        for name in ("nginx", "runtime", "migrations"):
            if (project / name).exists():
                shutil.copytree(
                    project / name, folder / name, ignore=lambda *_: ["headroom_runtime"]
                )
        shutil.copy(project / "pyproject.toml", folder)
        shutil.copytree(ROOT / "tests/runtime/apps", folder, dirs_exist_ok=True)
        self.release(1)
        self.port, self.metrics_port = free_port(), free_port()
        self.temp = Path(tempfile.mkdtemp(dir="/tmp"))
        self.log_file = folder / "serve.log"
        self.environ = ENVIRON | {
            "PORT": str(self.port),
            "METRICS_BIND": f"127.0.0.1:{self.metrics_port}",
            "APP_MODULE": f"{framework}_app:app",
            "WEB_CONCURRENCY": "2",
            "TMPDIR": str(self.temp),
        }
        self.on_threads = isinstance(framework, OnThreads)
        self.environ |= {"WORKER_MODEL": "threads"} if self.on_threads else {}
        self.process = None

    def release(self, version, code=""):
        (self.folder / "release.py").write_text(f"VERSION = {version}\n{code}\n")
        # Python trusts its bytecode if the size and the second are the same.
        os.utime(self.folder / "release.py", (version, version))

    def launch(self, *arguments, stdout=None, before=(), **settings):
        with self.log_file.open("wb") as log:
            self.process = psutil.Popen(
                [*before, self.program, *arguments],
                cwd=self.folder,
                env=self.environ | {name: str(value) for name, value in settings.items()},
                stdin=subprocess.DEVNULL,
                stdout=stdout or log,
                stderr=log,
            )
        return self

    def start(self, *arguments, **options):
        self.launch(*arguments, **options)
        wait_for(self.is_up, 90)
        return self

    def is_up(self):
        assert self.process.poll() is None, self.log_file.read_text()
        # The port is also open under `nginx -t`, and before the master has forked.
        return len(self.family("nginx")) > 1 and self.is_listening()

    def is_listening(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True
        return False

    def finish(self, *arguments, **options):
        """Run it to its end, and give the exit status and the output."""
        return self.launch(*arguments, **options).process.wait(60), self.log_file.read_text()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def reload(self, outcome="reloaded"):
        before = len(self.logged(outcome))
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: len(self.logged(outcome)) > before, 90, outcome)

    def close(self):
        if self.process and self.process.poll() is None:
            for number in (signal.SIGTERM, signal.SIGINT):
                self.process.send_signal(number)
                time.sleep(0.05)
            self.process.wait(20)
        shutil.rmtree(self.temp)

    def get(self, path, headers=None):
        return request(self.port, "GET", path, None, headers)

    def post(self, path, body, headers=None):
        return request(self.port, "POST", path, body, headers)

    def logs(self):
        return [json.loads(line) for line in self.log_file.read_bytes().split(b"\n")[:-1]]

    def logged(self, text):
        lines = self.log_file.read_bytes().split(b"\n")[:-1]
        return [json.loads(line) for line in lines if text.encode() in line]

    def samples(self, name):
        text = request(self.metrics_port, "GET", "/metrics").body.decode()
        families = text_string_to_metric_families(text)
        return [sample for family in families for sample in family.samples if sample.name == name]

    def metric(self, name, **labels):
        return sum(s.value for s in self.samples(name) if labels.items() <= s.labels.items())

    def lines_of(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def tree(self):
        processes = [self.process, *self.process.children(recursive=True)]
        return [process for process in processes if is_running(process)]

    def family(self, name):
        """The master of nginx or gunicorn, and its workers."""
        found = []
        for process in self.tree():
            with suppress(psutil.NoSuchProcess):
                if name == process.name() or name in process.cmdline():
                    found.append(process)
        return found

    def leftovers(self):
        """Every process that carries this run's environment, wherever it was reparented."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                # nginx overwrites its environment, but works in the run folder.
                mine = process.environ().get("TMPDIR") == str(self.temp)
                if (mine or process.cwd().startswith(str(self.temp))) and is_running(process):
                    found.append(process)
        return found

    def memory_mb(self):
        return sum(process.memory_full_info().uss for process in self.tree()) / 2**20
