import signal

import pytest

from tests.support.serving import is_running, wait_for
from tests.support.traffic import Traffic, assert_each_post_ran_once


def reload_until_the_import(serve, version):
    """Gives the function that lets the new code's import end."""
    importing, go_on = (serve.folder / f"{name}-{version}" for name in ("importing", "go-on"))
    wait = f"while not os.path.exists('{go_on.name}'): time.sleep(0.02)"
    serve.release(version, f"import os, time; open('{importing.name}', 'w').close()\n{wait}")
    serve.process.send_signal(signal.SIGHUP)
    wait_for(importing.exists, 90)
    return go_on.touch


@pytest.mark.either_framework
def test_ten_reloads_under_20000_requests_lose_nothing(serve):
    serve.start(ACCESS_LOG="false")
    with Traffic(serve.port, gap=0.01) as traffic:
        for version in range(2, 12):
            go_on = reload_until_the_import(serve, version)
            traffic.gap = 0  # flat out from before the switch until after it
            traffic.let_run(1000)
            go_on()
            wait_for(lambda version=version: traffic.exchanges[-1].body.get("version") == version)
            traffic.let_run(1000)
            traffic.gap = 0.05
    assert traffic.failures == []
    assert_each_post_ran_once(serve, traffic)
    wait_for(lambda: len(serve.family("gunicorn")) == 3)
    assert len(serve.lines_of("shutdowns")) == 20
    assert {line["level"] for line in serve.logs()} == {"info"}
    # The counts outlive the workers that made them, and their files do not pile up.
    assert serve.metric("http_request_duration_seconds_count") == len(traffic.exchanges)
    assert len(list(serve.temp.glob("*/metrics/histogram_*"))) == 4


@pytest.mark.either_framework
def test_a_slow_import_stalls_nothing_and_long_requests_finish_on_the_old_code(serve):
    serve.start()
    with Traffic(serve.port) as quick, Traffic(serve.port, "/work?wait=1.5") as slow:
        go_on = reload_until_the_import(serve, 2)
        quick.let_run(200)
        go_on()
        wait_for(lambda: slow.exchanges[-1].body.get("version") == 2)
    assert quick.failures == slow.failures == []


@pytest.mark.either_framework
def test_broken_code_leaves_the_old_serving_even_if_a_worker_then_dies(serve):
    serve.start()
    with Traffic(serve.port) as traffic:
        serve.release(2, "def oops(:")
        serve.reload("reload failed")
        assert "release.py" in wait_for(lambda: serve.logged("SyntaxError"))[0]["exception"]
        traffic.let_run(100)
    assert traffic.failures == []
    assert {exchange.body["version"] for exchange in traffic.exchanges} == {1}

    wait_for(lambda: len(serve.family("gunicorn")) == 3)
    complaints = len(serve.logged("SyntaxError"))
    serve.family("gunicorn")[1].kill()
    wait_for(lambda: len(serve.logged("SyntaxError")) > complaints + 1)
    assert {serve.post("/work", "0").json()["version"] for _ in range(10)} == {1}

    serve.release(3)
    serve.reload()
    wait_for(lambda: serve.get("/work").json()["version"] == 3)


@pytest.mark.either_framework
def test_a_burst_of_sighups_ends_on_the_last_code_and_dotenv(serve):
    serve.start()
    with Traffic(serve.port) as traffic:
        for version in range(2, 7):
            serve.release(version)
            (serve.folder / ".env").write_text(f"FLAVOUR={version}")
            serve.process.send_signal(signal.SIGHUP)
            traffic.let_run(50)
        wait_for(lambda: serve.get("/log?text=x").json() == {"setting": "6"})
    assert traffic.failures == []


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_reload_mode_follows_edits_and_outlasts_a_broken_start(serve):
    serve.release(1, "oops(")
    serve.launch("--reload", WEB_CONCURRENCY=1)
    wait_for(lambda: serve.logged('"serving '))
    assert serve.get("/work").status == 502
    for version in (2, 3):
        serve.release(version)
        wait_for(lambda version=version: serve.get("/work").json().get("version") == version)
    assert is_running(serve.process)
