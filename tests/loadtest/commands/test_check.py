"""`headroom check` against real servers."""

import os
import signal
import socket
import time
from collections import Counter

import psutil
import pytest

from headroom.engine.schedule import timetable
from tests.support.load_tool import self_signed


def get(headroom, user_class, path):
    return headroom.locustfile(f"""
        class Visitor({user_class}):
            @task
            def visit(self):
                self.client.get({path!r}, name="page")
    """)


@pytest.mark.alone
def test_a_healthy_server_passes_and_receives_the_rate_within_two_per_cent(headroom, server):
    run = headroom("check", server.url, "--rate=300", "--duration=5s", "--warmup=1s")

    assert (run.status, run.result["verdict"], run.reasons) == (0, "pass", [])
    assert (run.result["requests"], run.result["failures"]) == (1500, 0)
    assert run.result["achieved_rate"] == pytest.approx(300, rel=0.02)
    times = server.seen()["times"]
    assert len(times) == 1800
    assert (times[-50] - times[49]) == pytest.approx(1701 / 300, rel=0.02)
    assert "PASS" in run.out
    assert run.out.splitlines()[-1].startswith("Next: ")
    assert "300/s: " in run.err


def test_a_slow_server_still_receives_the_whole_rate(headroom, server):
    run = headroom.quick(f"{server.url}/?delay=1", "--rate=100")

    times = server.seen()["times"]
    assert (run.status, len(times)) == (0, 200)
    assert times[-1] - times[0] < 4
    assert run.result["generator"]["users"] >= 50
    assert run.result["latency_ms"]["p50"] >= 990


def test_a_growing_queue_fails_inside_loose_limits_and_lowers_the_achieved_rate(headroom, server):
    run = headroom.quick(f"{server.url}/?capacity=30", "--duration=3s")

    assert (run.status, run.reasons, run.result["failures"]) == (1, ["falling_behind"], 0)
    assert run.result["achieved_rate"] == pytest.approx(30, rel=0.15)


def test_a_token_in_place_of_a_user_name_is_sent_and_masked(headroom, server):
    run = headroom.quick(server.url.replace("://", "://token:@"), "--duration=200ms")

    assert server.seen()["headers"]["authorization"] == "Basic dG9rZW46"
    assert run.result["url"] == server.url.replace("://", "://***@")


def test_a_server_that_answers_500_fails(headroom, server, user_class):
    run = headroom.quick(server.url, "-f", get(headroom, user_class, "/?status=500&binary=1"))

    assert (run.status, run.result["failures"], run.result["latency_ms"]) == (1, 100, None)
    error = {"route": "GET page", "message": "HTTP 500", "count": 100, "detail": ""}
    assert run.result["errors"] == [error | {"kind": "status", "status": 500}]


@pytest.mark.parametrize("fault", ["hang=0", "drip=1"])
def test_a_reply_that_never_ends_fails_after_the_timeout(headroom, server, user_class, fault):
    locustfile = get(headroom, user_class, f"/?{fault}")
    run = headroom.quick(server.url, "-f", locustfile, "--timeout=1s", "--duration=1s")

    assert (run.status, run.result["requests"], run.result["failures"]) == (1, 50, 50)
    kinds = {error["message"]: error["kind"] for error in run.result["errors"]}
    assert kinds["no answer within 1 s"] == "no_answer"


def test_a_hung_server_fails_even_at_a_rate_that_cannot_be_sent(headroom, server):
    run = headroom.quick(f"{server.url}/?hang=0", "--rate=200000", "--duration=1s", "--timeout=1s")

    assert (run.status, run.result["requests"], run.result["failures"]) == (1, 200_000, 200_000)


def test_a_server_that_hangs_halfway_fails_with_every_slot_counted(headroom, server):
    run = headroom.quick(f"{server.url}/?hang=1", "--timeout=2s")

    assert (run.status, run.result["requests"]) == (1, 100)
    assert 20 < run.result["failures"] < 80


def test_a_closed_port_cannot_run(headroom):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        run = headroom.quick(f"http://127.0.0.1:{reserved.getsockname()[1]}")

    assert (run.status, run.result) == (2, None)
    assert "nothing is listening" in run.err


def test_a_two_second_freeze_in_twenty_shows_in_the_p99(headroom, server):
    run = headroom(
        "check", f"{server.url}/?freeze=9,2", "--rate=50", "--duration=20s", "--warmup=0"
    )

    assert (run.status, run.reasons[0], run.result["failures"]) == (1, "p99", 0)
    assert run.result["latency_ms"]["p99"] >= 1600
    assert run.result["latency_ms"]["p95"] >= 800


@pytest.mark.alone
def test_a_rate_that_the_generator_cannot_send_is_inconclusive(headroom, server):
    run = headroom(
        "check", server.url, "--rate=100000", "--duration=2s", "--warmup=0", "--timeout=2s"
    )

    assert (run.status, run.reasons[0], run.result["requests"]) == (3, "generator", 200_000)
    assert "INCONCLUSIVE" in run.out
    assert "--processes" in run.result["reasons"][0]["message"]


@pytest.mark.alone
def test_a_paused_generator_is_not_blamed_on_the_server(headroom, server):
    command = headroom.start("check", server.url, "--rate=100", "--duration=4s", "--warmup=0")
    server.wait_for_requests(50)
    (engine,) = psutil.Process(command.pid).children()
    engine.suspend()
    time.sleep(1)
    engine.resume()
    run = headroom.finish(command)

    assert (run.status, run.reasons) == (3, ["generator", "p99"])


def test_load_that_leaves_late_is_inconclusive_even_inside_the_limits(headroom, server):
    locustfile = headroom.busy_locustfile(0.04)
    run = headroom.quick(server.url, "-f", locustfile, "--duration=1s", "--p99=20s")

    assert (run.status, run.reasons, run.result["failures"]) == (3, ["generator"], 0)


def test_a_dropped_request_is_counted_and_not_sent_again(headroom, server, user_class):
    run = headroom.quick(server.url, "-f", get(headroom, user_class, "/?drop=10"))

    assert (run.status, run.result["failures"], len(server.seen()["times"])) == (1, 10, 100)


def test_connections_with_high_descriptors_are_kept_alive(headroom, server):
    locustfile = headroom.locustfile("""
        import os
        from headroom.load.machine import raise_open_files_limit
        raise_open_files_limit()
        taken = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
        class Visitor(FastHttpUser):
            tasks = [lambda user: user.client.get("/")]
    """)
    run = headroom.quick(server.url, "-f", locustfile)

    ours = 2  # the probe, and the question below
    assert server.seen()["connections"] <= run.result["generator"]["users"] + ours < 100


def test_arrivals_are_poisson_unless_told_otherwise_and_as_many_as_were_asked_for(headroom, server):
    run = headroom.quick(server.url, "--seed=3", "--duration=4s")

    expected = Counter(map(int, timetable.poisson(50, 0, 4, "3/0/0/2")))
    assert {second["second"]: second["requests"] for second in run.result["timeline"]} == expected
    assert run.result["requests"] == len(server.seen()["times"]) == 200
    assert set(expected.values()) != {50}


def test_a_redirect_is_not_followed_and_earns_a_warning(headroom, server):
    run = headroom.quick(f"{server.url}/old?status=302", "--duration=1s")

    assert server.seen()["paths"] == {"/old": 50}
    assert {"redirect", "few_samples", "shared_cpus"} <= set(run.warnings)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_a_server_pinned_to_other_cpus_earns_no_warning(headroom, start_server):
    first, second, *_ = map(str, os.sched_getaffinity(0))
    server = start_server(prefix=["taskset", "-c", first])
    run = headroom.quick(server.url, "--duration=200ms", prefix=["taskset", "-c", second])

    assert run.warnings == ["few_samples"]


def test_certificates_are_verified_unless_insecure(headroom, start_server, tmp_path):
    certificate, key = self_signed(tmp_path)
    secure, plain = start_server(certificate=(certificate, key)), start_server()
    locustfile = headroom.locustfile(f"""
        class Fast(FastHttpUser):
            tasks = [lambda user: user.client.get("{secure.url}/", name="fast")]
        class Slow(HttpUser):
            tasks = [lambda user: user.client.get("{secure.url}/", name="slow")]
    """)
    both = ("-f", locustfile, "--rate=10", "--duration=1s")

    refused = headroom.quick(secure.url)
    assert refused.status == 2
    assert "--insecure" in refused.err
    # With a plain host the first probe passes, and each client has to refuse by itself.
    assert headroom.quick(plain.url, *both).result["failures"] == 10
    assert headroom.quick(secure.url, *both, "--insecure").result["failures"] == 0
    trusting = {"SSL_CERT_FILE": str(certificate)}
    assert headroom.quick(secure.url, *both, env=trusting).result["failures"] == 0


def test_capacity_toml_is_found_and_its_route_limits_are_judged(headroom, server, tmp_path):
    folder = tmp_path / "loadtest"
    folder.mkdir()
    get(headroom, "FastHttpUser", "/?delay=0.5").rename(folder / "locustfile.py")
    (folder / "capacity.toml").write_text(
        'format = 1\nlocustfile = "locustfile.py"\nrate = 5\nduration = "1s"\nwarmup = "0s"\n'
        'p99 = "9s"\n[routes.page]\np50 = "10ms"\n'
    )
    run = headroom("check", "--base-url", server.url, "--rate=20")

    assert "loadtest/capacity.toml" in run.err
    assert (run.status, run.reasons, run.result["requests"]) == (1, ["p50"], 20)
    assert run.result["reasons"][0]["message"].startswith("GET page: p50")


def test_a_regression_from_the_baseline_fails(headroom, server, tmp_path):
    assert headroom.quick(server.url, "--duration=1s", "--json=old.json").status == 0

    slower = headroom.quick(f"{server.url}/?delay=0.8", "--duration=1s", "--baseline=old.json")
    assert (slower.status, slower.reasons) == (1, ["regression"])
    other_rate = headroom.quick(server.url, "--rate=60", "--baseline=old.json")
    assert other_rate.status == 2
    assert "same --rate" in other_rate.err


@pytest.mark.parametrize(("processes", "stop"), [(1, signal.SIGINT), (2, signal.SIGTERM)])
def test_an_interrupt_leaves_a_partial_result_and_no_process(headroom, server, processes, stop):
    command = headroom.start(
        "check", server.url, "--rate=50", "--duration=5m", "--warmup=0", f"--processes={processes}"
    )
    server.wait_for_requests(50)
    children = psutil.Process(command.pid).children(recursive=True)
    command.send_signal(stop)
    run = headroom.finish(command)

    assert (run.status, run.result["verdict"], run.reasons) == (
        130,
        "inconclusive",
        ["interrupted"],
    )
    assert run.result["requests"] >= 45
    assert run.result["failures"] == 0
    assert run.result["duration_s"] < 60
    assert not any(child.is_running() for child in children)


def test_the_load_stops_when_the_command_is_killed(headroom, server):
    command = headroom.start("check", server.url, "--rate=50", "--duration=5m", "--processes=2")
    server.wait_for_requests(10)
    command.kill()

    # Its pipes close only when the last process that inherited them has gone.
    command.communicate(timeout=30)
    assert command.returncode == -signal.SIGKILL


def test_secrets_reach_the_server_and_no_report(headroom, server, tmp_path, user_class):
    locustfile = headroom.locustfile(f"""
        class Echo({user_class}):
            @task
            def echo(self):
                with self.client.get("/", catch_response=True) as reply:
                    seen = reply.json()["hello"]
                    reply.failure(f"{{seen['x-key']}} {{seen['authorization']}} {{self.host}}")
    """)
    url = server.url.replace("://", "://ann:pass%40word@")
    files = ["--html=r.html", "--markdown=r.md", "--junit=r.xml"]
    run = headroom.quick(
        url, "-f", locustfile, "-H", "X-Key: k3y-value", "--duration=200ms", *files
    )

    headers = server.seen()["headers"]
    assert (headers["x-key"], headers["authorization"]) == (
        "k3y-value",
        "Basic YW5uOnBhc3NAd29yZA==",
    )
    assert run.status == 1
    written = [(tmp_path / name).read_text() for name in ("result.json", "r.html", "r.md", "r.xml")]
    for secret in ("k3y-value", "pass%40word", "pass@word", "YW5uOnBhc3NAd29yZA"):
        assert secret not in "".join([run.out, run.err, *written])


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ("check --rate 5", "give a URL"),
        ("check {url}", "--rate 500"),
        ("check {url} --rate 0.1 --duration 1s", "less than one request"),
        ("check {url} --rate 5 -f missing.py", "no locustfile at missing.py"),
        ("check {url} --rate 5 --html .", "--html: cannot write"),
        ("check {url} --rate 5 --html result.json", "give each its own"),
        ("check {url} --rate 5 --workers 1", "--listen"),
        ("check {url} --rate 5 --processes 0", "--workers"),
        ("check {url} --rate 5 --baseline missing.json", "cannot read missing.json"),
        ("worker {address} --processes 0", "it is for the master"),
        ("find {url} --values v.yaml", "--target"),
        ("peak {url} --duration 1.5s", "whole seconds"),
    ],
)
def test_a_mistake_is_named_before_any_load_is_sent(headroom, server, arguments, fix):
    address = server.url.removeprefix("http://")
    run = headroom(*arguments.format(url=server.url, address=address).split())

    assert (run.status, server.seen()["times"]) == (2, [])
    assert fix in run.err
    assert "Traceback" not in run.err
