import json
import os
import socket
import tempfile
from pathlib import Path

import pytest

from tests.support.projects import QUICK_SYNC, generate, run
from tests.support.serving import Serve, wait_for

# These do not depend on the framework.
either_framework = pytest.mark.parametrize("framework", ["flask"], indirect=True)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.mark.either_framework
def test_one_core_gives_three_workers_behind_nginx_under_supervisor(serve):
    core = str(min(os.sched_getaffinity(0)))
    serve.start(before=["taskset", "-c", core], WEB_CONCURRENCY="", APP_MODULE="")
    master, *workers = serve.family("gunicorn")
    assert len(workers) == 3
    assert "supervisor.supervisord" in master.parent().cmdline()
    assert serve.family("nginx")[0].parent() == master.parent()
    assert "affinity 1" in serve.logged("workers: 3 (2 x 1 + 1)")[0]["message"]
    assert serve.post(
        "/examples/greetings", '{"name": "Ada"}', {"Content-Type": "application/json"}
    ).json() == {"message": "Hello, Ada!"}
    assert [serve.get(path).status for path in ("/healthz", "/readyz", "/metrics")] == [
        200,
        200,
        404,
    ]
    heartbeats = [str(fd.readlink()) for fd in Path(f"/proc/{workers[0].pid}/fd").iterdir()]
    assert any(path.startswith("/dev/shm/wgunicorn-") for path in heartbeats)
    assert serve.stop() == 0
    assert {line["level"] for line in serve.logs()} == {"info"}


@either_framework
@needs_root
@pytest.mark.skipif(not Path("/sys/fs/cgroup/cpu/tasks").exists(), reason="needs cgroup v1")
def test_a_real_cgroup_quota_sets_the_workers(serve):
    mine = next(
        x for x in Path("/proc/self/cgroup").read_text().split() if ":cpu:" in x or ":cpu," in x
    )
    group = Path("/sys/fs/cgroup/cpu" + mine.split(":")[2], f"headroom-test-{os.getpid()}")
    group.mkdir()
    try:
        (group / "cpu.cfs_quota_us").write_text("50000")
        enter = ["sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "sh"]
        _, output = serve.finish("--print-config", before=enter, WEB_CONCURRENCY="")
    finally:
        group.rmdir()
    assert (json.loads(output)["cpus"], json.loads(output)["workers"]) == (1, 3)


@needs_root
@pytest.mark.either_framework
def test_it_serves_as_a_user_without_root_or_home_from_an_awkward_path(framework):
    with tempfile.TemporaryDirectory(dir="/tmp") as top:
        Path(top).chmod(0o755)
        project = generate(Path(top, "café 100% $HOME; it's"), framework=framework)
        # Root's own Python may lie where no one else can read it.
        run([*QUICK_SYNC, "--python", "/usr/bin/python3"], project)
        (project / "work").mkdir(0o777)
        serve = Serve(project, framework, project / "work")
        for folder in (serve.temp, serve.folder):
            folder.chmod(0o777)
        try:
            as_user = ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"]
            serve.start(before=as_user, HOME="/nonexistent", PATH="/usr/bin:/bin")
            assert serve.post("/upload", b"x" * 2**20).json() == {"size": 2**20}
            assert {process.uids().real for process in serve.tree()} == {54321}
            assert serve.stop() == 0
        finally:
            serve.close()


@either_framework
def test_print_config_starts_nothing_and_shows_what_is_in_effect(serve):
    (serve.folder / ".env").write_text("MAX_BODY_SIZE=1k\nPORT=1\nAPP_CPUS=1.5\n")
    status, output = serve.finish("--print-config", WEB_CONCURRENCY="", PATH="")
    config = json.loads(output)
    assert status == 0
    expected = {"port": serve.port, "max_body_size": 1024, "cpus": 2, "workers": 5}
    assert (expected | {"max_in_flight": 5120, "log_format": "json"}).items() <= config.items()
    assert not list(serve.temp.iterdir())


@either_framework
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"MAX_BODY_SIZE": "ten megs"}, 'MAX_BODY_SIZE: "ten megs" is not a size'),
        ({"ACCESS_LOG_FILE": "common.py"}, "ACCESS_LOG_FILE: this gives ACCESS_LOG from a file"),
        ({"PATH": "/nonexistent"}, "nginx is not on the PATH"),
        ({"TLS_CERT_FILE": "common.py"}, "needs both"),
        ({"TLS_CERT_FILE": "common.py", "TLS_KEY_FILE": "common.py"}, "PEM"),
    ],
)
def test_a_fault_in_the_setup_is_one_sentence_and_exit_2(serve, settings, cause):
    status, output = serve.finish(**settings)
    assert (status, output.count("\n")) == (2, 1)
    assert cause in output


@either_framework
@pytest.mark.parametrize("which", ["port", "metrics_port"])
def test_a_busy_port_is_one_sentence_and_exit_2(serve, which):
    port = getattr(serve, which)
    with socket.create_server(("127.0.0.1", port)):
        status, output = serve.finish()
    assert (status, output.count("\n")) == (2, 1)
    assert f"{port} (Address already in use)" in output


@pytest.mark.parametrize(
    ("code", "evidence"),
    [
        ("raise ValueError('at once')", "release.py"),
        ("import time; time.sleep(5); raise ValueError('later')", "ValueError: later"),
        ("raise SystemExit('no API key')", "no API key"),
        ("import os; os.abort()", "SIGABRT|code 1"),
    ],
)
@pytest.mark.either_framework
def test_an_app_that_cannot_start_ends_serve_with_the_reason(serve, code, evidence):
    serve.release(1, code)
    status, output = serve.finish()
    assert status == 1
    assert any(text in output for text in evidence.split("|"))
    assert not serve.leftovers() and not list(serve.temp.iterdir())


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
@pytest.mark.parametrize(("code", "rounds"), [("1 / 0", 1), ("open('taken', 'x')", 2)])
def test_a_start_fails_at_the_first_round_in_which_no_worker_starts(serve, code, rounds):
    serve.release(1, code)
    assert serve.finish(WEB_CONCURRENCY=3)[0] == 1
    assert len(serve.logged("are started again")) == rounds - 1
    assert "Error: " in serve.logs()[-1]["message"]


@pytest.mark.parametrize("framework", ["fastapi"], indirect=True)
def test_a_failed_lifespan_ends_serve_with_the_reason(serve):
    serve.release(1, "def on_startup(): raise ValueError('no cache')")
    status, output = serve.finish()
    assert status == 1
    assert "ValueError: no cache" in output


LEAKY_START = """
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from pydantic_settings import BaseSettings

class Settings(BaseSettings):
    api_key: str
    region: str

OTLPSpanExporter().export([])
Settings()
"""


@either_framework
def test_what_libraries_say_of_bad_settings_has_no_value_in_it(serve):
    serve.release(1, LEAKY_START)
    status, output = serve.finish(
        API_KEY="s3cr3t%",
        OTEL_EXPORTER_OTLP_HEADERS="Authorization: s3cr3t,key=s3cr3t%0Awrapped",
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{serve.metrics_port}",
        LOG_LEVEL="debug",
        WEB_CONCURRENCY=1,
    )
    assert status == 1 and "s3cr3t" not in output
    assert "region Field required" in serve.logs()[-1]["message"]
    assert "OTEL_EXPORTER_OTLP_HEADERS is ignored" in output and "Failed to export" in output


@either_framework
def test_a_broken_nginx_configuration_ends_serve_with_the_reason(serve):
    (serve.folder / "nginx/custom/typo.conf").write_text("locaton /x {}\n")
    status, output = serve.finish()
    assert status == 1
    assert "locaton" in output and "typo.conf" in output
    assert not serve.leftovers() and not list(serve.temp.iterdir())


@either_framework
def test_sigterm_while_starting_exits_0(serve):
    serve.release(1, "open('importing', 'w'); import time; time.sleep(60)")
    serve.launch()
    wait_for((serve.folder / "importing").exists)
    assert serve.stop() == 0
    assert not serve.leftovers()


@either_framework
def test_a_tmpdir_that_cannot_be_used_is_no_obstacle_and_is_named(serve):
    awkward = serve.folder / ("a folder " * 15)
    awkward.mkdir()
    assert serve.start(TMPDIR=awkward).get("/work").status == 200
    (line,) = serve.logged(f"TMPDIR is {awkward}, but sockets and uploads go to /tmp.")
    assert line["level"] == "warning"


def test_the_master_imports_neither_the_app_nor_its_libraries(serve):
    master, worker, _ = serve.start(APP_MODULE="").family("gunicorn")
    assert any("pydantic_core" in area.path for area in worker.memory_maps())
    assert not any("pydantic_core" in area.path for area in master.memory_maps())
    assert not serve.logged("MonkeyPatchWarning")


@either_framework
def test_the_first_connection_that_the_port_takes_is_served(serve):
    """`nginx -t` listens for a moment. A balancer's POST would be taken then, and lost."""
    serve.launch()
    while True:
        assert serve.process.poll() is None
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", serve.port)) == 0:
                client.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
                assert client.recv(4096).startswith(b"HTTP/1.1 200")
                return


def test_a_failed_start_is_explained_even_if_the_app_has_silenced_other_loggers(serve):
    serve.release(1, "import logging.config; logging.config.dictConfig({'version': 1}); {}['URL']")
    assert serve.finish(WEB_CONCURRENCY=1)[0] == 1
    assert serve.logged("the worker cannot run")[0]["exception"].endswith("KeyError: 'URL'")
    assert serve.logs()[-1]["message"].endswith("see above. KeyError: 'URL'")
