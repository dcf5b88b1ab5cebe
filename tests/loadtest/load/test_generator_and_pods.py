"""The load generator and its pods, as far as they run with no cluster."""

import socket
import subprocess
import sys

import pytest

from headroom.errors import CannotRun
from headroom.load import bundle, generator
from headroom.options import config
from headroom.report.progress import Progress
from headroom.wire import messages
from headroom.wire.messages import Boot, Bundle, Failed, Heartbeat, Hello


def test_the_load_steps_up_and_a_watcher_can_end_it_with_every_reply_counted(server):
    settings = config.load({"url": f"{server.url}/?delay=0.3", "arrivals": "even"})
    with generator.start(settings, Progress()) as load, load.watched_by(lambda *_: load.finish(3)):
        run = load.run(40, 0, 600, (10, 1), keep_seconds=True)

    assert (run.duration, run.cut_short, run.ledger.total.failures) == (3, None, 0)
    assert [second.requests for second in run.ledger.timeline()] == [10, 40, 40]
    assert len(server.seen()["times"]) == 90


def test_journeys_ramp_up_at_the_first_rate_of_a_step(headroom, server):
    file = headroom.locustfile("""
        class Visitor(FastHttpUser):
            tasks = [lambda user: user.client.get("/")]
    """)
    settings = config.load({"url": server.url, "locustfile": str(file)})
    with generator.start(settings, Progress()) as load:
        run = load.run(200, 0, 1.1, (5, 1), ramps=True)

    assert run.ledger.total.latency.total == 25 and run.ledger.unjudged().warmup[0].requests < 50


def test_a_bundle_has_the_neighbours_but_no_hidden_file_or_environment(tmp_path, monkeypatch):
    wanted = {"load/locustfile.py", "load/data/users.csv"}
    others = {"load/.env", "load/env/pyvenv.cfg", "load/src/headroom/cli.py", "app.py"}
    for name in wanted | others:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    monkeypatch.chdir(tmp_path)
    packed, entry = bundle.pack(tmp_path / "load/data/../locustfile.py")

    assert (packed.files, entry) == ({name: name.encode() for name in wanted}, "load/locustfile.py")
    (tmp_path / "load/huge").write_bytes(bytes(20_000_001))
    with pytest.raises(CannotRun, match="a folder of its own"):
        bundle.pack(tmp_path / entry)


@pytest.fixture
def pod(tmp_path, monkeypatch):
    """Starts the pod's program, with a socket in the place of `kubectl attach`."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # it counts on its volume being deleted
    ours, theirs = socket.socketpair()
    ours.settimeout(120)
    started = []

    def start(first_wait, lease, *lines):
        ours.sendall(b"".join(map(messages.encode, lines)))
        command = [sys.executable, "-m", "headroom.pod", str(first_wait), str(lease)]
        started.append(subprocess.Popen(command, stdin=theirs, stdout=theirs))
        theirs.close()
        return map(messages.decode, ours.makefile("rb"))

    yield start
    ours.close()
    started[0].kill()
    started[0].wait()


def test_a_pod_runs_the_files_it_is_sent_and_ends_when_the_command_falls_silent(pod):
    files = {
        "load/locustfile.py": b"from visitor import Visitor",
        "load/visitor.py": b"import locust\nclass Visitor(locust.HttpUser): tasks = [print]",
    }
    boot = Boot("local", "load/locustfile.py", None, ("127.0.0.1", 0), [])
    said = pod(60, 15, Bundle(files, messages.edition()), boot)

    assert [type(message) for message in said] == [Heartbeat, Hello]


def test_a_pod_that_nobody_attaches_to_ends(pod):
    assert list(pod(0.1, 60)) == []


def test_an_image_of_another_version_is_named(pod):
    (answer,) = pod(60, 60, Bundle({}, "older"))

    assert isinstance(answer, Failed)
    assert "build it again" in answer.message
