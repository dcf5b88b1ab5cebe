"""PRELOAD: one import serves every worker, and each still has what it would have without it."""

import signal
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.runtime.serve.test_slow_start import HANG, HANG_IN_C
from tests.support.projects import libraries, run
from tests.support.serving import Serve, is_running, wait_for
from tests.support.stubs import Collector, Stub

pytestmark = pytest.mark.threads
only_flask = pytest.mark.parametrize("framework", ["flask"], indirect=True)

OWN_TRACES = """
from opentelemetry.sdk.trace import TracerProvider
provider = TracerProvider()
"""
OPENMP = """
import flask, numpy, sklearn.cluster
def in_parallel():
    return {"centres": len(sklearn.cluster.KMeans(3).fit(numpy.eye(999)).cluster_centers_)}
in_parallel()
app = flask.Flask(__name__)
app.get("/")(in_parallel)
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Over TLS, which fails under gevent if `ssl` was imported before the patch."""
    folder = tmp_path_factory.mktemp("store")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=store"
    command += " -addext subjectAltName=IP:127.0.0.1 -out cert.pem -keyout key.pem"
    run(command.split(), folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    with Stub(lambda request: request.reply(body=request.path.encode())) as stub:
        stub.get_request = lambda: (context.wrap_socket(stub.socket.accept()[0], True), ("", 0))
        stub.certificate = folder / "cert.pem"
        yield stub


def start(serve, framework, store, shared_folder, **more):
    (serve.folder / "cert.pem").write_bytes(store.certificate.read_bytes())
    return serve.start(
        PRELOAD="true",
        APP_MODULE=f"preloaded:{framework}()",
        PYTHONPATH=libraries(shared_folder),
        STORE_URL=f"https://{store.host}",
        SSL_CERT_FILE=store.certificate,
        NO_PROXY="127.0.0.1",
        **more,
    )


@pytest.fixture(scope="module")
def service(project, framework, store, shared_folder, tmp_path_factory):
    serve = Serve(project, framework, tmp_path_factory.mktemp("preloaded"))
    yield start(serve, framework, store, shared_folder)
    serve.close()


def from_each_worker(serve, path):
    results = {}

    def both_have_answered():
        reply = serve.get(path)
        assert reply.status == 200, serve.log_file.read_text()
        results[reply.json()["pid"]] = reply.json()["result"]
        return len(results) == 2

    wait_for(both_have_answered, every=0)
    return results


def test_only_the_master_imports_the_app_and_nothing_complains(service, store):
    assert service.lines_of("imports") == [str(service.family("gunicorn")[0].pid)]
    assert len(service.logged("printed at import")) == 1
    assert service.logged(f"left a connection open to {store.host}")
    assert [line for line in service.logs() if line["level"] != "info"] == []


def test_clients_that_the_import_used_get_their_own_replies(service):
    with ThreadPoolExecutor(8) as pool:
        replies = [each.json() for each in pool.map(service.get, ["/call"] * 100)]
    assert [reply.get("result") for reply in replies] == [True] * 100
    assert len({reply["pid"] for reply in replies}) == 2


def test_metrics_and_queued_logs_are_whole(service):
    assert {service.get("/sell").status for _ in range(20)} == {200}
    assert service.metric("sales_total") == 120
    assert (service.metric("model_version"), service.metric("seats")) == (7, 20)
    wait_for(lambda: service.lines_of("queued.log") == ["import", *["sale"] * 20])


def test_random_numbers_differ_unless_they_were_seeded(service):
    (unseeded, seeded), (others, also_seeded) = from_each_worker(service, "/draw").values()
    assert len({*unseeded, *others}) == 8
    assert seeded == also_seeded


def test_each_worker_has_its_own_executors(service):
    for pid, result in from_each_worker(service, "/hand_over").items():
        assert result == [pid, pid]


def test_the_apps_own_signal_handler_runs_in_a_worker(service):
    worker = service.family("gunicorn")[1]
    worker.send_signal(signal.SIGUSR2)
    assert wait_for(lambda: service.lines_of("signals")) == [str(worker.pid)]


def test_a_reload_loads_new_code_and_a_broken_one_leaves_the_old_even_for_a_new_worker(service):
    service.release(2)
    service.reload()
    wait_for(lambda: len(service.family("gunicorn")) == 3)
    assert service.get("/call").json()["version"] == 2

    service.release(3, "def oops(:")
    service.reload("reload failed")
    assert "release.py" in wait_for(lambda: service.logged("SyntaxError"))[0]["exception"]
    wait_for(lambda: len(service.family("gunicorn")) == 3)
    victim = service.family("gunicorn")[1]
    victim.terminate()
    wait_for(lambda: not is_running(victim))
    assert list(from_each_worker(service, "/read").values()) == [["23", True, True]] * 2
    assert service.get("/call").json()["version"] == 2
    assert not service.logged("ended unexpectedly")


def test_a_stop_runs_the_shutdown_code_in_the_workers_and_leaves_nothing(service):
    before, workers = service.lines_of("shutdowns"), service.family("gunicorn")[1:]
    assert service.stop() == 0
    ended = service.lines_of("shutdowns")[len(before) :]
    assert sorted(ended) == sorted(str(worker.pid) for worker in workers)
    assert not service.leftovers() and not list(service.temp.iterdir())


def test_the_imports_threads_go_on_in_each_worker_or_are_named(
    serve, framework, store, shared_folder
):
    master, *workers = start(serve, framework, store, shared_folder, WITH_THREADS=1).family(
        "gunicorn"
    )
    is_gevent = framework == "flask" and not serve.on_threads
    seen = len(serve.lines_of("refreshes"))
    wait_for(lambda: len(serve.lines_of("refreshes")) > seen + 20)
    refreshers = set(map(int, serve.lines_of("refreshes")[seen:]))
    assert refreshers == {each.pid for each in (workers if is_gevent else [master])}
    assert set(from_each_worker(serve, "/refresher_is_alive").values()) == {is_gevent}
    warnings = [line["message"] for line in serve.logged("run only in gunicorn's master")]
    assert ["refresher" in each for each in warnings] == ([] if is_gevent else [True])
    for pid, result in from_each_worker(serve, "/hand_over").items():
        assert result == [pid, pid]
    assert serve.stop() == 0 and not serve.logged("out of time")


@pytest.mark.either_framework
def test_traces_are_sent_and_worn_workers_are_replaced(serve):
    with Collector() as collector:
        serve.start(
            PRELOAD="true",
            GUNICORN_CMD_ARGS="--max-requests=5",
            OTEL_EXPORTER_OTLP_ENDPOINT=collector.url,
        )
        replies = []
        wait_for(lambda: replies.append(serve.get("/work").json()["pid"]) or len(set(replies)) > 3)
        assert serve.stop() == 0
        assert 0 < [span.kind for span in collector.spans()].count("SERVER") <= len(replies)


@only_flask
def test_what_the_import_made_is_still_found(serve):
    serve.release(1, OWN_TRACES)
    with Collector() as collector:
        serve.start(PRELOAD="true", OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
        wait_for(lambda: serve.logged("the app sets up OpenTelemetry itself"))
        serve.stop()


@only_flask
def test_openmp_works_after_the_import_has_used_it(serve, shared_folder):
    serve.release(1, OPENMP)
    serve.environ |= {"PYTHONPATH": str(libraries(shared_folder)), "OMP_NUM_THREADS": "2"}
    assert serve.start(PRELOAD="true", APP_MODULE="release:app").get("/").json() == {"centres": 3}


@only_flask
def test_gunicorns_own_setting_means_the_same(serve):
    with (serve.folder / "runtime/gunicorn.conf.py").open("a") as file:
        file.write("preload_app = True\n")
    serve.release(1, "import gevent.monkey as m; print('patched:', m.is_module_patched('ssl'))")
    assert serve.start().get("/work").status == 200
    assert [line["message"] for line in serve.logged("patched:")] == ["patched: True"]


@only_flask
@pytest.mark.parametrize(
    ("code", "evidence", "ending"),
    [
        ("{}['URL']", "the worker cannot run", "KeyError: 'URL'"),
        ("raise SystemExit(0)", "the worker cannot run", "SystemExit: 0"),
        (HANG, "in hang_here", "START_TIMEOUT (8 s) is over"),
        (HANG_IN_C, "in hang_here", "START_TIMEOUT (8 s) is over"),
    ],
    ids=["error", "exit", "hang", "hang in C"],
)
def test_a_failed_import_ends_serve_with_the_reason(serve, code, evidence, ending):
    serve.release(1, code)
    timeout = "8s" if "hang" in code else "1m"
    assert serve.finish(PRELOAD="true", START_TIMEOUT=timeout)[0] == 1
    assert serve.logged(evidence) and serve.logs()[-1]["message"].endswith(ending)
    assert not serve.logged("ended unexpectedly") and not serve.leftovers()


@only_flask
def test_a_pool_of_processes_that_cannot_be_shared_is_refused(serve):
    serve.release(1, "import multiprocessing; pool = multiprocessing.Pool(1)")
    assert serve.finish(PRELOAD="true", WORKER_MODEL="threads")[0] == 1
    assert "PRELOAD cannot share a multiprocessing.Pool" in serve.logs()[-1]["message"]
    assert not serve.leftovers()
