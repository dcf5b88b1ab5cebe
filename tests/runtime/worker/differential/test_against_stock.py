"""Our warm, shared connections beside stock gunicorn or uvicorn, which get one for each request.

Run it long with SEEDS=1-200. operations.md lists the differences that are allowed here.
"""

import http.client
import json
import os
import socket
import subprocess
import threading
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from benchmarks.stacks import TEXTBOOK_WORKER
from tests.runtime.worker.differential.scripts import sequence
from tests.support.serving import Serve, wait_for

FIRST, LAST = map(int, os.environ.get("SEEDS", "1-4").split("-"))
APPS = {"flask": "scripted:wsgi", "fastapi": "scripted:asgi"}
APPS_HEADERS = ("x-from-script", "set-cookie", "x-accent", "x-empty", "x-forged", "x-split")
FAILED = "failed"


class Side:
    def __init__(self, address, effects_file):
        self.address, self.effects_file = address, effects_file
        self.effects, self.offset = defaultdict(list), 0

    def effects_of(self, script):
        with suppress(FileNotFoundError), self.effects_file.open("rb") as file:
            file.seek(self.offset)
            for line in file.read().split(b"\n")[:-1]:
                self.offset += len(line) + 1
                request, *event = json.loads(line)
                self.effects[request].append(event)
        return self.effects[script.id]

    def play(self, scripts):
        """Connections stay open to the end, so that no handler races with a hang-up."""
        with ExitStack() as stack:
            replies = []
            for script in scripts:
                family = socket.AF_UNIX if isinstance(self.address, str) else socket.AF_INET
                client = stack.enter_context(socket.socket(family))
                client.settimeout(10)
                client.connect(self.address)
                replies.append(self.ask(client, script))
            for script in scripts:
                wait_for(lambda s=script: ["ended"] in self.effects_of(s), 10, script)
        return replies

    def ask(self, client, script):
        # Stock servers close on a body that they have not read, so it is sent from a thread.
        threading.Thread(target=send_quietly, args=(client, script.request())).start()
        if script.leaves:
            wait_for(lambda: self.effects_of(script), 10, script, every=0.001)
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
            return None
        if self.effects_file.name == "ours":
            return read_reply(client, script)
        if script.status < 200:  # the client would wait for the real reply
            return FAILED, None
        outcome, status = read_reply(client, script)
        # After a BaseException, gunicorn writes its error page into the body that it has begun.
        return (FAILED if outcome != FAILED and outcome[2].strip(b"ABC") else outcome), status


def send_quietly(client, data):
    with suppress(OSError):
        client.sendall(data)


def read_reply(client, script):
    reply = http.client.HTTPResponse(client, method=script.method)
    try:
        reply.begin()
        body = reply.read()
    except (http.client.HTTPException, ConnectionResetError):
        return FAILED, None
    except TimeoutError:
        pytest.fail(f"no end to the reply of {script}")
    if "x-from-script" not in reply.headers:
        return FAILED, reply.status
    headers = [(k.lower(), v) for k, v in reply.headers.items() if k.lower() in APPS_HEADERS]
    return (reply.status, sorted(headers), body), reply.status


@pytest.fixture(scope="module")
def serve(project, framework, tmp_path_factory):
    serve = Serve(project, framework, tmp_path_factory.mktemp("differential"))
    yield serve.start(
        APP_MODULE=APPS[framework], WEB_CONCURRENCY=1, EFFECTS="ours", ACCESS_LOG="off"
    )
    serve.close()


@pytest.fixture(scope="module")
def sides(serve, framework):
    path = str(serve.temp / "stock.sock")  # over TCP, closing on unread input can lose the reply
    command = [serve.program.with_name("gunicorn"), APPS[framework], "--no-control-socket"]
    command += ["-k", TEXTBOOK_WORKER[framework], "-b", f"unix:{path}", "--workers=1"]
    options = {"cwd": serve.folder, "env": os.environ | {"EFFECTS": "stock"}}
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as process:
        wait_for(lambda: psutil.Process(process.pid).children())
        yield (
            Side(("127.0.0.1", serve.port), serve.folder / "ours"),
            Side(path, serve.folder / "stock"),
        )
        process.terminate()


def open_sockets(process):
    count = 0
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            count += str(descriptor.readlink()).startswith("socket:")
    return count


def is_told_that_the_client_left(script):
    """As an ASGI app is behind any nginx, once it has the whole of one of these replies."""
    reads_all = script.read_at == "start" and script.read_size >= script.body_size
    return script.method == "HEAD" or (script.body_size > 2**16 and not reads_all)


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_replies_effects_and_the_next_requests_view_agree(serve, sides, framework, seed):
    scripts, workers = list(sequence(seed, 150)), serve.family("gunicorn")
    ours, stock = sides
    sockets = open_sockets(workers[1])
    raised = []
    for script, mine, theirs in zip(scripts, ours.play(scripts), stock.play(scripts), strict=True):
        effects, expected = ours.effects_of(script), stock.effects_of(script)
        assert effects[0] == expected[0], script
        assert [name for name, *_ in effects if name in ("began", "ended")] == ["began", "ended"]
        raised += [script.id] * ([script.fail_at] in effects)
        if script.leaves:  # how far its handler gets is a race
            continue
        assert mine[0] == theirs[0], script
        if script.status < 200 or script.fail_at == "before start":
            assert mine == (FAILED, 500), script
        elif framework == "flask" or not is_told_that_the_client_left(script):
            assert effects == expected, script

    def tracebacks():
        lines = serve.logged(f"scripted in {seed}-")
        return [x["request_id"] for x in lines if x["exception"].endswith(f"in {x['request_id']}")]

    wait_for(lambda: set(tracebacks()) == set(raised), 10)
    assert sorted(tracebacks()) == sorted(raised) != []
    wait_for(lambda: serve.metric("http_requests_in_flight") == 0)
    assert serve.family("gunicorn") == workers
    wait_for(lambda: open_sockets(workers[1]) <= sockets, 10, "connections to close")
