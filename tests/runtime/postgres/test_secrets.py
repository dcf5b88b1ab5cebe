"""Plant a secret wherever one can enter, fail in every way, and search all that is written."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks.stacks import free_port
from tests.support.load_tool import HEADROOM
from tests.support.projects import run
from tests.support.serving import request, send_raw, wait_for
from tests.support.stubs import Collector, Stub

# The names of the failures in apps/failing.py, and what the log must still say of each.
LIST_FAILURES = (
    "import failing, json; print(json.dumps({k: v[1] for k, v in failing.FAILURES.items()}))"
)
LOCUSTFILE = """
from locust import FastHttpUser, HttpUser, task

def secret(place):
    return "SECRET" + place

class Visits:
    @task
    def visit(self):
        self.client.get("/?token=" + secret("locustfile"))
        self.client.get("/nothing?token=" + secret("missing"), headers={"Cookie": secret("jar")})
        self.client.post("/books", json={"title": secret("posted")})

class Fast(FastHttpUser):
    tasks = [Visits.visit]

class Plain(HttpUser):
    tasks = [Visits.visit]
"""
REPORTS = {"--json": "r.json", "--html": "r.html", "--markdown": "r.md", "--junit": "r.xml"}


def refuse(call):
    status = 301 if call.path.startswith("/moved") else 403
    call.reply(status, Set_Cookie="SECRETset", Location=f"https://other.test{call.path}")


def marked(serve, method, path, place, body=None):
    headers = {
        "Authorization": f"Bearer SECRETbearer{place}",
        "Cookie": f"session=SECRETcookie{place}",
        "Referer": f"https://shop.example.test/reset?token=SECRETreferer{place}",
        "User-Agent": f"SECRETagent{place}",
        "Content-Type": "application/json",
        "baggage": f"user=SECRETbaggage{place}",
    }
    return request(serve.port, method, f"{path}?token=SECRETquery{place}", body, headers).status


def drive_the_edge(serve):
    for expected, method, path, body in [
        (200, "GET", "/", None),
        (404, "GET", "/nothing", None),
        (422, "POST", "/books", '{"title": ["SECRETbody"]}'),
        (413, "POST", "/books", "SECRETbody" * 200),
        (500, "GET", "/of-this-framework", None),
        (504, "GET", "/hang", None),
    ]:
        assert marked(serve, method, path, expected, body) == expected
    for expected, head in [
        (400, b"GET /?a=SECRETspace b HTTP/1.1\r\nHost: a"),
        (400, b"GET /?a=SECRETname HTTP/1.1\r\nHost: a\r\nX Key: SECRETinvalid"),
        (400, b"GET / HTTP/1.1\r\nHost: a\r\nAuthorization: SECRET1\r\nAuthorization: SECRET2"),
        (400, b"GET / HTTP/1.1\r\nHost: a\r\nCookie: " + b"SECRETlong" * 2000),
        (414, b"GET /?a=" + b"SECRETlong" * 2000 + b" HTTP/1.1\r\nHost: a"),
    ]:
        assert send_raw(serve.port, head + b"\r\n\r\n").status == expected


def load(serve):
    (serve.folder / "locustfile.py").write_text(LOCUSTFILE)
    command = [HEADROOM, "check", "--rate=30", "--duration=1s", "--warmup=0s"]
    command += ["-H", "X-Api-Key: SECRETflag", f"--metrics=http://127.0.0.1:{serve.metrics_port}"]
    reports = [word for pair in REPORTS.items() for word in pair]
    address = f"127.0.0.1:{serve.port}"
    for target in (
        [f"http://ada:SECRETlogin@{address}/nothing?token=SECRETurl"],
        [f"http://ada:SECRETlogin@127.0.0.1:{free_port()}/?token=SECRETclosed"],
        ["-f", "locustfile.py", f"--base-url=http://{address}"],
    ):
        result = run([*command, *reports, *target], serve.folder, False)
        assert result.returncode
        yield result.stdout
        yield from ((serve.folder / name).read_text() for name in REPORTS.values())
    assert json.loads((serve.folder / "r.json").read_text())["failures"]


def assert_each_is_explained(log, failures):
    parts = re.split(r"begin (\w+)", log)
    said = dict(zip(parts[1::2], parts[2::2], strict=True))
    assert [place for place, cause in failures.items() if cause not in said[place]] == []


@pytest.mark.threads
def test_no_secret_reaches_a_log_a_span_a_metric_or_a_report(books, postgres, framework):
    shutil.copytree(Path(__file__).with_name("apps"), books.folder, dirs_exist_ok=True)
    postgres.query("INSERT INTO books (title, author) VALUES ('SECRETrow', ''), ('SECRETrow', '')")
    postgres.query(f"CREATE ROLE {postgres.name} SUPERUSER LOGIN PASSWORD 'SECRETpassword'")
    url = f"postgres://{postgres.name}:SECRETpassword@127.0.0.1:{postgres.port}/{postgres.name}"
    (books.folder / "url").write_text(url)
    (books.folder / ".env").write_text("API_KEY=SECRETdotenv\n")
    del books.environ["DATABASE_URL"]
    with (
        Collector() as collector,
        Stub(refuse) as other,
    ):
        books.environ |= {
            "APP_MODULE": f"{framework}_failing:app",
            "DATABASE_URL_FILE": "url",
            "OTHER_URL": other.url,
            "CLOSED_URL": f"http://127.0.0.1:{free_port()}",
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_EXPORTER_OTLP_HEADERS": "authorization=SECRETotel",
            "LOG_LEVEL": "debug",
            "MAX_BODY_SIZE": "1k",
            "REQUEST_TIMEOUT": "5s",
            "DB_STATEMENT_TIMEOUT": "1s",
        }

        def command(name, *words):
            program = books.program.with_name(name)
            return run([program, *words], books.folder, False, **books.environ).stdout

        failures = json.loads(command("python", "-c", LIST_FAILURES))
        books.start(WEB_CONCURRENCY=1)
        for place in failures:
            assert marked(books, "GET", f"/fail/{place}", place) in (200, 500, 503)
        with ThreadPoolExecutor() as pool:
            job = pool.submit(command, "job", "failing:fail_all")
            drive_the_edge(books)
        written = {f"load {number}": text for number, text in enumerate(load(books))}
        written["metrics"] = request(books.metrics_port, "GET", "/metrics").body.decode()
        books.reload()  # which sends the spans
        wait_for(lambda: len(books.family("gunicorn")) == 2)
        assert marked(books, "POST", "/die", "die") == 502
        wait_for(lambda: books.get("/").status == 200)
        books.stop()
        written |= {"job": job.result(), "log": books.log_file.read_text()}
        written["own log"] = (books.folder / "own.log").read_text()
        written["configuration"] = command("serve", "--print-config")
    written["spans"] = "".join(call.body.decode("latin-1") for call in collector.calls)

    leaks = {
        f"{name}: {found[1]}": text[max(found.start() - 150, 0) : found.end(1)]
        for name, text in written.items()
        for found in re.finditer(r"(SECRET\w{1,20})\w*", text)
    }
    assert not leaks, json.dumps(leaks, indent=0)
    for name in ("log", "job"):
        assert_each_is_explained(written[name], failures)
    assert "violates not-null constraint" in written["own log"]
    assert any("SECRETstatus" in call.path for call in other.calls)
    spans = [span.has for span in collector.spans()]
    assert {"db.system.name": "postgresql", "db.query.text": "SELECT ?, ?, x"}.items() <= next(
        span for span in spans if span.get("error.type") == "UndefinedColumn"
    ).items()
    assert f"{other.url}/REDACTED" in {span.get("url.full") for span in spans}
