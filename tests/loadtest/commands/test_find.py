"""`headroom find` against real servers."""

import signal

import pytest
import yaml


@pytest.mark.alone
def test_it_lands_just_below_a_known_capacity_in_spite_of_a_pause(headroom, server):
    # A timer sets this capacity, and any machine can send several times as much.
    url = f"{server.url}/?capacity=200&freeze=2,0.4"
    sizing = ["--target=600", "--values=values.yaml"]
    run = headroom("find", url, "--rate=80", "--duration=4s", "--warmup=0", *sizing)

    found = run.result
    assert (run.status, found["limited_by"]) == (0, "server")
    assert 180 <= found["capacity"] <= 200
    assert "failed_once" in run.warnings
    assert f'one "replica" is taken to be all that answers at {server.url[7:]}' in run.out
    low, high = found["bracket"]
    assert low == found["capacity"] < high
    at_capacity = [step["verdict"] for step in found["steps"] if step["offered_rate"] == low]
    assert at_capacity.count("pass") == 2
    values = yaml.safe_load((headroom.folder / "values.yaml").read_text())
    assert (
        (values["replicaCount"] - 1) * low * 0.7 >= 600 > (values["replicaCount"] - 2) * low * 0.7
    )


@pytest.mark.alone
def test_it_waits_for_an_overloaded_server_to_recover(headroom, server):
    # The step at 300/s leaves a queue that outlasts its own timeout by seconds.
    options = "--rate=300 --duration=1s --warmup=0 --timeout=1s --max-rate=300"
    command = headroom.start("find", f"{server.url}/?capacity=70", *options.split())
    said = [next(line for line in command.stderr if f"step {n}" in line) for n in (1, 2)]
    command.send_signal(signal.SIGINT)
    run = headroom.finish(command)

    assert "300/s" in said[0]
    assert (run.status, run.reasons) == (130, ["interrupted"])
    assert [step["verdict"] for step in run.result["steps"]] == ["fail"]
    times = server.seen()["times"]
    assert times[310] - times[299] > 1


def test_it_says_when_max_rate_set_the_limit(headroom, server):
    options = "--rate=20 --max-rate=50 --duration=1s --warmup=0 --p99=5s --target=100"
    run = headroom("find", server.url, *options.split())

    assert (run.status, run.result["capacity"], run.result["limited_by"]) == (0, 50, "max_rate")
    assert "sized_from_floor" in run.warnings


@pytest.mark.alone
def test_it_says_when_the_generator_set_the_limit(headroom, server):
    locustfile = headroom.busy_locustfile(0.05)  # by the clock, so 20/s on any machine
    options = "--rate=10 --max-rate=60 --duration=1s --warmup=0 --timeout=4s --p99=500ms"
    options += " --precision=30%"
    run = headroom("find", server.url, "-f", locustfile, *options.split())

    assert (run.status, run.result["limited_by"]) == (3, "generator")
    assert 0 < run.result["capacity"] <= 30


def test_a_server_that_holds_no_rate_has_capacity_zero(headroom, server):
    run = headroom("find", f"{server.url}/?status=500", "--duration=1s", "--warmup=0", "--target=9")

    assert (run.status, run.result["capacity"], run.result["limited_by"]) == (1, 0, "server")
    assert (len(run.result["steps"]), run.result["sizing"]) == (2, None)
