"""More load than one process: Locust's master and workers."""

import os
import shutil
import subprocess
import uuid

import psutil
import pytest

from benchmarks.stacks import free_port
from tests.support.projects import ROOT

BY_WORKER = """
    class Visitor(FastHttpUser):
        @task
        def visit(self):
            index = self.environment.runner.worker_index
            self.client.get(f"/{index}?delay={(0, 1, 1.2)[index]}", name="page")
"""


def test_processes_share_the_rate_and_their_histograms_are_merged(headroom, server):
    locustfile = headroom.locustfile(BY_WORKER)
    run = headroom.quick(server.url, "-f", locustfile, "--processes=3", "--rate=60")

    assert (run.status, run.result["generator"]["processes"]) == (0, 3)
    assert server.seen()["paths"] == {"/0": 40, "/1": 40, "/2": 40}
    # Averaging the workers' percentiles would make both about 730 ms.
    assert run.result["latency_ms"]["p50"] > 980
    assert run.result["latency_ms"]["p95"] > 1180


@pytest.mark.parametrize("mishap", ["kill", "suspend"])
def test_a_lost_worker_makes_the_run_inconclusive(headroom, server, mishap):
    command = headroom.start("check", server.url, "--rate=50", "--duration=5m", "--processes=2")
    server.wait_for_requests(10)
    children = psutil.Process(command.pid).children()
    listening = {
        child: [c.laddr.ip for c in child.net_connections() if c.status == psutil.CONN_LISTEN]
        for child in children
    }
    getattr(next(child for child in children if not listening[child]), mishap)()
    run = headroom.finish(command)

    assert sorted(listening.values()) == [[], [], ["127.0.0.1"]]
    assert (run.status, run.reasons) == (3, ["worker_lost"])
    assert not any(child.is_running() for child in children)


def test_a_busy_listening_port_is_named(headroom, server):
    run = headroom.quick(server.url, "--workers=1", "--listen", server.url.removeprefix("http://"))

    assert run.status == 2
    assert "cannot listen on" in run.err


def test_a_worker_leaves_when_its_master_vanishes(headroom, server):
    address = f"127.0.0.1:{free_port()}"
    worker = headroom.start("worker", address)
    options = f"--rate=20 --duration=10m --processes=0 --workers=1 --listen={address}"
    command = headroom.start("check", server.url, *options.split())
    server.wait_for_requests(5)
    (master,) = psutil.Process(command.pid).children()
    master.kill()

    assert "the master was silent" in worker.communicate(timeout=50)[1]


def test_a_worker_that_joins_while_the_master_still_starts_is_counted(headroom, server):
    locustfile = headroom.locustfile("""
        import time
        from locust.runners import MasterRunner

        @events.init.add_listener
        def slowly(environment, **_):
            if isinstance(environment.runner, MasterRunner):
                while not environment.runner.clients:
                    time.sleep(0.05)
                time.sleep(1)

        class Visitor(FastHttpUser):
            tasks = [lambda user: user.client.get("/")]
    """)
    address = f"127.0.0.1:{free_port()}"
    headroom.start("worker", address, "-f", locustfile)
    flags = ["-f", locustfile, "--processes=0", "--workers=1", "--listen", address]

    assert headroom.quick(server.url, *flags).status == 0


def test_every_process_hears_how_many_users_were_spawned(headroom, server):
    locustfile = headroom.locustfile("""
        events.spawning_complete.add_listener(lambda user_count: print("spawned", user_count))
        class Visitor(FastHttpUser):
            tasks = [lambda user: user.client.get("/")]
    """)
    run = headroom.quick(server.url, "-f", locustfile, "--processes=2", "--rate=20")

    assert (run.status, run.err.count("spawned 4")) == (0, 3)


def test_a_printed_line_is_not_split_by_other_output(headroom, server):
    locustfile = headroom.locustfile("""
        import os
        print("one", end=" ")
        os.write(2, b"from another process\\n")
        print("line")
        class Visitor(FastHttpUser):
            tasks = [lambda user: user.client.get("/")]
    """)
    run = headroom.quick(server.url, "-f", locustfile, env={"PYTHONUNBUFFERED": "1"})

    assert "one line\n" in run.err


def test_a_worker_with_another_locustfile_is_refused(headroom, server):
    address = f"127.0.0.1:{free_port()}"
    headroom.start("worker", address, "-f", headroom.locustfile(BY_WORKER))
    run = headroom.quick(server.url, "--processes=0", "--workers=1", "--listen", address)

    assert (run.status, server.seen()["times"]) == (2, [])
    assert "the same locustfile" in run.err


def test_a_worker_of_another_version_is_refused(headroom, server, tmp_path):
    other = shutil.copytree(ROOT / "loadtest/src/headroom", tmp_path / "other/headroom")
    with (other / "wire/tally.py").open("a") as source:
        source.write("# It counts in another way.\n")
    address = f"127.0.0.1:{free_port()}"
    headroom.start("worker", address, env={"PYTHONPATH": str(other.parent)})
    run = headroom.quick(server.url, "--processes=0", "--workers=1", "--listen", address)

    assert (run.status, server.seen()["times"]) == (2, [])
    assert "this version" in run.err


@pytest.fixture
def two_hosts():
    """The command prefixes of two network namespaces, 10.0.0.1 and 10.0.0.2."""
    near, far = names = [f"headroom-{uuid.uuid4().hex[:8]}" for _ in range(2)]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", near]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs iproute2 and root")
    try:
        steps = [f"netns add {far}", f"-n {near} link add wire type veth peer wire netns {far}"]
        for number, name in enumerate(names, 1):
            steps += [f"-n {name} address add 10.0.0.{number}/24 dev wire"]
            steps += [f"-n {name} link set {device} up" for device in ("wire", "lo")]
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


def test_a_worker_on_another_host_serves_every_step_and_then_leaves(
    two_hosts, headroom, start_server
):
    near, far = two_hosts
    server = start_server("10.0.0.1", prefix=near)
    locustfile = headroom.locustfile(BY_WORKER.replace(', name="page"', ""))
    worker = headroom.start("worker", "10.0.0.1:5557", "-f", locustfile, prefix=far)
    options = "--workers=1 --listen=10.0.0.1:5557 --max-rate=40 --duration=2s --warmup=0 --p99=5s"
    run = headroom("find", server.url, "-f", locustfile, *options.split(), prefix=near)

    assert (run.status, run.result["capacity"], len(run.result["steps"])) == (0, 40, 2)
    assert [route["requests"] for route in run.result["routes"]] == [40, 40]
    assert worker.wait(timeout=30) == 0
