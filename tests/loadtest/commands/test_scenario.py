"""`headroom scenario`, on APIs of other shapes than ours."""

import gzip
import io
import json
import re
import socket
import threading
import tracemalloc
from importlib import import_module, reload
from pathlib import Path

import pytest
import uvicorn

from headroom.commands.scenario.api.description import Api, Operation
from headroom.commands.scenario.traffic.tally import Traffic
from tests.support.load_tool import HEADROOM
from tests.support.projects import run
from tests.support.scenarios import assert_works, headroom, served

APIS = Path(__file__).parents[1] / "apis"
DEPOT = ["--openapi", APIS / "depot.yaml", "-H", "X-Key: opensesame"]


@pytest.fixture
def tracker(monkeypatch):
    monkeypatch.syspath_prepend(APIS)
    api = reload(import_module("tracker"))
    api.methods = set()

    async def app(scope, receive, send):
        api.methods.add(scope["method"])
        await api.app(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        api.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        yield api
        server.should_exit = True
        thread.join()


@pytest.fixture
def depot(monkeypatch):
    monkeypatch.syspath_prepend(APIS)
    api = reload(import_module("depot"))
    with served(api.app) as app:
        api.url = app.url
        yield api


def test_nested_ids_unique_fields_and_actions_that_work_once(tracker, tmp_path):
    said = headroom(tmp_path, "scenario", tracker.url, "--writes").stdout
    assert "with 12 of the API's 12 operations" in said
    assert_works(tmp_path, tracker.url, said)
    assert "old one" in tracker.projects and "closed" not in next(iter(tracker.issues.values()))


def test_it_only_reads_unless_asked_and_takes_its_weights_from_traffic(tracker, tmp_path):
    line = '10.0.0.1 - - [01/Jan/2030:00:00:00 +0000] "{} HTTP/1.1" 200 5 "-" "curl"\r\n'
    requests = ["GET /projects/a%20b/issues/1?x=/y"] * 6 + ["GET /projects/a"] * 2
    requests += ["POST /users", "GET /old/17", "GET /healthz"]
    (tmp_path / "log.gz").write_bytes(gzip.compress("".join(map(line.format, requests)).encode()))

    said = headroom(tmp_path, "scenario", tracker.url, "--traffic", "log.gz").stdout

    assert "It covers 80% of the traffic (8 of 10 requests)" in said
    assert re.findall("not covered: +10.0%  (.*)", said) == ["GET /old/{id}", "POST /users"]
    assert re.findall(r"@task\((\d+)", (tmp_path / "locustfile.py").read_text()) == ["2", "6"]
    assert_works(tmp_path, tracker.url, said, seconds=1)
    assert tracker.methods == {"GET"}


def test_text_stays_text_secrets_stay_out_and_only_its_own_is_deleted(depot, tmp_path):
    (tmp_path / "locustfile.py").write_text("mine")
    said = headroom(tmp_path, "scenario", depot.url, *DEPOT, "--writes").stdout

    left_out = dict(re.findall(r"^  (\w+ \S+): (.*)", said, re.M))
    assert {name: reason[:28] for name, reason in left_out.items()} == {
        "DELETE /v2/parts": "not sent, as it could delete",
        "DELETE /v2/audits/{id}": "not sent, as it could delete",
        "GET /v2/broken": "GET /v2/broken gave 507  [31",
        "POST /v2/broken": "its description cannot be us",
    }
    text = (tmp_path / "scenario.py").read_text() + said
    assert "  GET /v2/say/" in said
    assert "opensesame" not in text and "from-the-description" not in text
    assert_works(tmp_path, depot.url, said, *DEPOT[2:], file="scenario.py")
    assert "1" in depot.parts and not (tmp_path / "escaped").exists()

    again = headroom(tmp_path, "scenario", depot.url, *DEPOT, check=False)
    assert again.returncode == 2 and "never overwritten" in again.stdout
    assert (tmp_path / "locustfile.py").read_text() == "mine"


@pytest.mark.parametrize(
    ("content", "flags", "complaint"),
    [
        ("", [], "answers 401; name the description with --openapi"),
        ('{"swagger": "1.2"}', ["--openapi", "file"], "not a description in OpenAPI 3 or Swagger"),
        ('{"openapi": "3.1.0", "paths": {}}', ["--openapi", "file"], "lists no operation"),
        ("a: [", ["--openapi", "file"], "neither JSON nor YAML"),
        ("hello", [*DEPOT, "--traffic", "file"], "shows no request"),
        ("", DEPOT[:2], "gave 401"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(depot, tmp_path, content, flags, complaint):
    (tmp_path / "file").write_text(content)
    result = headroom(tmp_path, "scenario", depot.url, *flags, check=False)
    assert result.returncode == 2 and complaint in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_an_app_of_another_framework_is_told_why_and_what_to_do(depot, project, tmp_path):
    (tmp_path / "plain.py").write_text("def app(*arguments): ...")
    describe = f"env -C {project} .venv/bin/python -m headroom_runtime.control.describe"
    environ = {"APP_MODULE": "plain:app", "PYTHONPATH": str(tmp_path)}
    command = [HEADROOM, "scenario", depot.url]
    result = run(command, tmp_path, check=False, HEADROOM_DESCRIBE=describe, **environ)
    assert result.returncode == 2 and "no Flask, FastAPI or Django route" in result.stdout


def test_metrics_and_our_log_are_counted_in_memory_that_does_not_grow():
    new, one = (Operation("GET", path, {}, ()) for path in ("/books/new", "/books/{id}"))

    def peak(lines):
        entries = (
            json.dumps({"logger": logger, "method": "GET", "path": f"/shop/{name}"})
            for number in range(lines)
            for logger, name in [
                ("access", f"books/{number}"),
                ("app", "books/new"),
                ("access", "".join(chr(97 + int(digit)) for digit in str(number))),
            ]
        )
        metric = 'http_request_duration_seconds_count{method="GET",route="/books/<int:id>"} 7e0'
        stream = io.BytesIO("\nweb-1 | ".join([metric, *entries]).encode())
        traffic = Traffic(Api([one, new]), "/shop", most_kept=100)
        tracemalloc.start()
        traffic.read(stream)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert (traffic.counts, traffic.total) == ({one: lines + 7}, 2 * lines + 7)
        return most

    assert peak(1500) * 1.5 > peak(15_000)
