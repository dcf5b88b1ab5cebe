"""Traces of a real service with a database, as a collector receives them."""

import json

import pytest

from benchmarks.stacks import free_port
from tests.support.projects import run
from tests.support.serving import wait_for
from tests.support.stubs import Collector, Stub

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
AS_JSON = {"Content-Type": "application/json"}
OWN_SPAN = """
from opentelemetry import trace
import common
identity = common.identity
common.identity = trace.get_tracer("own").start_as_current_span("own work")(lambda: identity())
"""
OWN_PROVIDER = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
"""


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture
def serve(serve):
    serve.environ["DATABASE_URL"] = "postgresql://never-asked/shop"
    return serve


def with_app(serve, framework, code):
    (serve.folder / "traced.py").write_text(f"{code}\nfrom {framework}_calls import app\n")
    serve.environ |= {"APP_MODULE": "traced:app", "WEB_CONCURRENCY": "1"}
    return serve


@pytest.mark.threads
def test_a_request_has_its_route_queries_and_calls_across_a_reload(
    serve, postgres, framework, collector
):
    with Stub() as other:
        serve.start(
            APP_MODULE="shop.app:create_app()",
            WEB_CONCURRENCY=1,
            DATABASE_URL=postgres.url(),
            EXAMPLE_URL=f"http://ada:secret@{other.host}/prices?key=secret",
            OTEL_EXPORTER_OTLP_ENDPOINT=collector.url,
            OTEL_BSP_SCHEDULE_DELAY=10**6,  # so that only a flush sends them
        )
        book = json.dumps({"title": "A secret", "author": "Austen"})
        assert serve.post("/books", book, AS_JSON).status == 201
        serve.reload()
        assert serve.get("/books/1", {"X-Request-ID": "mine"}).status == 200
        followed = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
        assert serve.get("/examples/call?secret", followed).json() == {"answer": {}}
        assert (serve.get("/nothing").status, serve.get("/healthz").status) == (404, 200)
    assert serve.stop() == 0

    spans = collector.spans()
    roots = {span.name: span for span in spans if span.kind == "SERVER"}
    read_one = "GET /books/<int:book_id>" if framework == "flask" else "GET /books/{book_id:int}"
    assert sorted(span.name for span in spans if span.kind != "CLIENT") == sorted(
        ["POST /books", read_one, "GET /examples/call", "GET"]
    )
    assert {span.service for span in spans} == {"shop"}
    assert all(0 <= span.has["queue_time_ms"] <= span.ms + 1 for span in roots.values())
    assert {span.parent for span in spans if span.kind == "CLIENT"} < {r.id for r in roots.values()}
    statements = [span.has["db.query.text"] for span in spans if span.name == "INSERT"]
    assert len(statements) == 1 and "books" in statements[0]
    assert "SELECT" in [span.name for span in spans if span.parent == roots[read_one].id]
    assert roots[read_one].has["request_id"] == "mine"

    (call,) = (span for span in spans if span.name == "GET 127.0.0.1")
    assert (roots["GET /examples/call"].parent, call.trace) == (PARENT, TRACE)
    assert other.calls[0].headers["traceparent"].startswith(f"00-{TRACE}-{call.id}-")
    assert not [each for each in collector.calls if b"secret" in each.body]
    logged = {line["trace_id"] for line in serve.logged('"access"')}
    assert logged == {span.trace for span in roots.values()}


def test_a_share_is_sampled_whole_and_every_log_line_has_its_trace(serve, framework, collector):
    with_app(serve, framework, OWN_SPAN).start(
        OTEL_EXPORTER_OTLP_ENDPOINT=collector.url,
        OTEL_SERVICE_NAME="orders",
        OTEL_TRACES_SAMPLER="parentbased_traceidratio",
        OTEL_TRACES_SAMPLER_ARG=0.25,
    )
    ids = [serve.get("/work").headers["X-Request-ID"] for _ in range(100)]
    sampled, unsampled = ({"traceparent": f"00-{TRACE}-{PARENT}-0{flag}"} for flag in "10")
    with Stub() as other:
        for more in ({}, {"tracestate": "a=b", "baggage": "user=ada"}):
            serve.get(f"/relay?url={other.url}", unsampled | more)
    serve.get("/log?text=left-out", unsampled)
    new_id = serve.get("/log?text=new", {"traceparent": "nonsense"}).headers["X-Request-ID"]
    serve.get("/crash", sampled)
    serve.stop()

    spans = collector.spans()
    chosen = sorted(each for each in ids if int(each[16:], 16) < 2**62)
    for name in ("GET /work", "own work"):
        assert sorted(span.trace for span in spans if span.name == name) == chosen
    assert [(s.name, s.failed, s.service) for s in spans if s.trace == TRACE] == [
        ("GET /crash", True, "orders")
    ]
    passed_on = [call.headers["traceparent"].split("-")[1::2] for call in other.calls]
    assert passed_on == [[TRACE, "00"]] * 2
    assert other.calls[1].headers["baggage"] == "user=ada"
    assert [line["trace_id"] for line in serve.logged("saw ")] == [TRACE, new_id]
    assert {line["trace_id"] for line in serve.logged("a crash in the handler")} == {TRACE}


def test_an_app_with_its_own_tracing_gets_no_doubles(serve, framework, collector):
    with_app(serve, framework, OWN_PROVIDER + OWN_SPAN)
    assert serve.start(OTEL_EXPORTER_OTLP_ENDPOINT=collector.url).get("/work").status == 200
    serve.stop()

    names = [span.name for span in collector.spans()]
    assert (names.count("own work"), names.count("GET /work")) == (1, framework == "fastapi")
    assert serve.logged("sets up OpenTelemetry itself")
    assert [line["trace_id"] for line in serve.logged('"access"')] == [""]


@pytest.mark.either_framework
def test_a_collector_that_hangs_costs_no_request_and_does_not_hold_a_stop(serve, collector):
    collector.answer = collector.hang
    limits = {"OTEL_BSP_MAX_QUEUE_SIZE": 20, "OTEL_EXPORTER_OTLP_TIMEOUT": 600}
    serve.start(OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, WEB_CONCURRENCY=1, **limits)
    assert {serve.get("/work").status for _ in range(200)} == {200}
    wait_for(lambda: serve.logged("Queue full"))

    assert serve.stop() == 0
    assert serve.logged("the last spans are lost")
    assert serve.lines_of("shutdowns")  # so it was not killed


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_traces_that_cannot_be_sent_are_off_and_the_log_says_why(serve):
    endpoint = f"http://127.0.0.1:{free_port()}"
    serve.release(1, "import sys, atexit\natexit.register(lambda: print(list(sys.modules)))")
    serve.start(OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, OTEL_EXPORTER_OTLP_PROTOCOL="grpc")
    serve.get("/work")
    serve.stop()

    assert serve.logged("OTEL_EXPORTER_OTLP_PROTOCOL is not http/protobuf")
    assert serve.logged("headroom_runtime.worker.wsgi.exchange")
    assert not serve.logged("opentelemetry") and not serve.logged("trace_id")


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_a_job_has_the_database_from_a_file_and_flushes_its_spans(serve, postgres, collector):
    (serve.folder / "nightly.py").write_text(
        "import logging, sqlalchemy\nfrom opentelemetry import trace\nfrom shop.db import fetch\n"
        "@trace.get_tracer('own').start_as_current_span('count')\n"
        "def count(): logging.info('%s', fetch(sqlalchemy.text('SELECT count(*) FROM books')))\n"
    )
    (serve.folder / "url").write_text(postgres.url() + "\n")
    settings = {"DATABASE_URL_FILE": "url", "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    output = run([serve.program.with_name("job"), "nightly:count"], serve.folder, **settings).stdout

    (line,) = (line for line in map(json.loads, output.splitlines()) if line["logger"] == "root")
    assert line["message"] == "[(0,)]"
    assert {(span.name, span.trace) for span in collector.spans()} >= {
        (name, line["trace_id"]) for name in ("count", "SELECT")
    }
