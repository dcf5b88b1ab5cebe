"""Real servers and the real command, each in a process of its own."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests.support.load_tool import HEADROOM, Outcome
from tests.support.serving import wait_for

HERE = Path(__file__).parent


@dataclass
class Server:
    url: str
    process: subprocess.Popen

    def seen(self):
        with urllib.request.urlopen(f"{self.url}/seen", timeout=30) as reply:
            return json.load(reply)

    def wait_for_requests(self, count):
        wait_for(lambda: len(self.seen()["times"]) >= count, 60, "the load", every=0.1)


class Headroom:
    """Runs the command in a scratch folder."""

    def __init__(self, folder, spawn):
        self.folder = folder
        self._spawn = spawn

    def __call__(self, *args, **options):
        return self.finish(self.start(*args, **options))

    def quick(self, *args, **options):
        """A short check, with a latency limit that a busy machine cannot break."""
        usual = "--rate 50 --duration 2s --warmup 0 --p99 5s"
        return self("check", *usual.split(), *args, **options)

    def start(self, *args, prefix=(), env=None):
        (self.folder / "result.json").unlink(missing_ok=True)
        output = ["--json", "result.json"] if args[0] in ("check", "find", "peak") else []
        return self._spawn(
            [*prefix, HEADROOM, args[0], *output, *map(str, args[1:])],
            cwd=self.folder,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | (env or {}),
            stderr=subprocess.PIPE,
        )

    def finish(self, process):
        out, err = process.communicate(timeout=150)
        return Outcome(process.returncode, self.folder / "result.json", out, err)

    def locustfile(self, source):
        path = self.folder / "locustfile.py"
        path.write_text("from locust import *\n" + textwrap.dedent(source))
        return path

    def busy_locustfile(self, seconds):
        """Its task keeps the generator's CPU for this long before each request."""
        return self.locustfile(f"""
            import time
            class Thinker(FastHttpUser):
                @task
                def think(self):
                    until = time.perf_counter() + {seconds}
                    while time.perf_counter() < until:
                        pass
                    self.client.get("/")
        """)


@pytest.fixture
def spawn():
    """Starts a process that is ended, with its children, after the test."""
    started = []

    def start(command, **options):
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            for child in psutil.Process(process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            process.kill()
        process.communicate()


@pytest.fixture
def start_server(spawn):
    def start(host="127.0.0.1", certificate=(), prefix=()):
        process = spawn([*prefix, sys.executable, HERE / "stub_server.py", host, *certificate])
        scheme = "https" if certificate else "http"
        return Server(f"{scheme}://{host}:{int(process.stdout.readline())}", process)

    return start


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def headroom(tmp_path, spawn):
    return Headroom(tmp_path, spawn)


@pytest.fixture
def fixtures():
    """Files of format 1. Later versions must read them, so never write them again."""
    return HERE / "fixtures"


@pytest.fixture(params=["FastHttpUser", "HttpUser"])
def user_class(request):
    return request.param
