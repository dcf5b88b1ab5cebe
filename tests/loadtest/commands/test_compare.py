"""The command, on running servers. tests/loadtest/analysis has its rules."""

from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from headroom.analysis.comparison.judge import judge
from headroom.commands import compare as command
from headroom.options import config
from headroom.report.progress import Progress
from tests.support.serving import Serve

WITHOUT_A_FRAMEWORK = """
import time

def app(environ, start_response):
    until = time.thread_time() + {seconds}
    while time.thread_time() < until:
        pass
    start_response("200 OK", [])
    return [b"done"]
"""


def test_two_servers_that_are_not_ours_are_compared_by_their_replies(headroom, server):
    file = headroom.locustfile("""
        class Visitor(FastHttpUser):
            @task
            def home(self):
                self.client.get(f"/?delay={0.3 * self.host.endswith('new')}", name="/")
    """)
    flags = "--rate=10", "--duration=1s", "--warmup=0", "--json=result.json", "-f", file
    run = headroom("compare", f"{server.url}/base", f"{server.url}/new", *flags)

    assert (run.status, run.reasons) == (1, ["regression"])
    assert "FAIL  GET /: a median latency of 3" in run.out
    assert run.result["changes"][0]["figures"]["cpu_ms"] == [None, None]


def test_the_verdict_is_of_the_turns_that_settled_it(server, monkeypatch):
    """One more pair could leave it undecided, with most of its turns unused."""
    judged = []

    def settled_at_once(base, new, *rest):
        judged.append((len(base), len(new)))
        return replace(judge(base, new, *rest), is_settled=True)

    monkeypatch.setattr(command, "judge", settled_at_once)
    settings = config.load({"rate": "10", "duration": "1s", "warmup": "0"}, None)
    result = command.compare((server.url, server.url), settings, Progress())

    assert judged == [(6, 6), (6, 6)] and result.duration_s == 6


def compare(headroom, server, source):
    flags = "--rate=30", "--duration=1s", "--warmup=0", "--json=result.json"
    file = headroom.locustfile(source)
    return headroom("compare", f"{server.url}/base", f"{server.url}/new", *flags, "-f", file)


def test_a_step_that_comes_long_after_one_turn_is_compared(headroom, server):
    run = compare(
        headroom,
        server,
        """
        import time
        class Shopper(FastHttpUser):
            @task
            def buy(self):
                self.client.get("/")
                time.sleep(2.5)
                self.client.get(f"/pay?page={'x' * (9 + 900 * ('new' in self.host))}", name="/pay")
    """,
    )

    assert run.status == 1 and "GET /pay: a reply of 909 B, was 9 B" in run.out


def test_a_locustfile_that_fails_the_run_fails_the_comparison(headroom, server):
    run = compare(
        headroom,
        server,
        """
        class Visitor(FastHttpUser):
            tasks = [lambda user: user.client.get("/")]
        @events.quitting.add_listener
        def judge(environment, **_):
            environment.process_exit_code = int("new" in environment.host)
    """,
    )

    assert run.status == 1 and "on the new version: the locustfile set the exit code" in run.out


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_the_costs_of_an_app_that_names_no_routes_are_compared(
    headroom, project, framework, tmp_path_factory
):
    with ExitStack() as servers:
        sides = []
        for seconds in (0.002, 0.02):
            folder = tmp_path_factory.mktemp("side")
            (folder / "own.py").write_text(WITHOUT_A_FRAMEWORK.format(seconds=seconds))
            serve = servers.enter_context(closing(Serve(project, framework, folder)))
            serve.start(APP_MODULE="own:app", WEB_CONCURRENCY="1")
            sides.append(f"http://127.0.0.1:{serve.port}")
            sides.append(f"--metrics=http://127.0.0.1:{serve.metrics_port}")
        flags = "--rate=10", "--duration=1s", "--warmup=0", "--json=result.json"
        run = headroom("compare", *sides[::2], *sides[1::2], *flags)

    (change,) = (each for each in run.result["changes"] if each["route"] == "GET (unnamed)")
    before, after = change["figures"]["cpu_ms"]
    assert run.status == 1 and after > before + 10
