"""A failure comes with its cause, and input past a limit is refused."""

import pytest

from headroom.errors import CannotRun
from headroom.load import generator, machine
from headroom.options import config
from headroom.report.progress import Progress

UNDER_A_CAP = ["prlimit", f"--data={700 * 10**6}"]


def getting(headroom, user_class, *paths):
    calls = "; ".join(f"self.client.get({path!r}, name={path.split('?')[0]!r})" for path in paths)
    return headroom.locustfile(f"""
        class Visitor({user_class}):
            @task
            def visit(self):
                {calls}
    """)


def test_a_followed_redirect_is_named_with_where_it_ended(headroom, server, user_class):
    locustfile = getting(headroom, user_class, "/orders?status=302", "/home")
    run = headroom.quick(server.url, "-f", locustfile, "--duration=1s")

    (warning,) = (w["message"] for w in run.result["warnings"] if w["code"] == "redirect")
    assert warning.startswith(f"GET /orders was redirected to {server.url}/moved")


def test_a_form_that_answers_with_a_redirect_has_done_its_work(headroom, server):
    locustfile = headroom.locustfile("""
        class Visitor(FastHttpUser):
            tasks = [lambda user: user.client.post("/orders?status=303", allow_redirects=False)]
    """)
    run = headroom.quick(server.url, "-f", locustfile, "--duration=1s")

    assert run.status == 0 and "redirect" not in run.warnings


@pytest.mark.parametrize(
    ("user", "status", "failures"), [(None, 200, 10), (None, 400, 50), ("FastHttpUser", 200, 10)]
)
def test_a_corrupt_body_is_a_failed_request(headroom, server, user, status, failures):
    path = f"/?corrupt=5&status={status}"
    what = [server.url, "-f", getting(headroom, user, path)] if user else [server.url + path]
    run = headroom.quick(*what, "--duration=1s")

    assert (run.status, run.result["requests"], run.result["failures"]) == (1, 50, failures)


@pytest.mark.parametrize("command", ["check", "find"])
def test_a_route_that_always_fails_is_named_with_its_detail(headroom, server, command):
    broken = "/pay?status=422&detail=card_[hidden-token]_<b>expired"
    locustfile = getting(headroom, "FastHttpUser", "/home", broken)
    flags = ["--rate=20", "--duration=1s", "--warmup=0", "-H", "X-Key: hidden-token"]
    run = headroom(command, server.url, "-f", locustfile, *flags, "--markdown=summary.md")

    assert run.status == 1
    assert "Next: GET /pay failed " in run.out
    assert "HTTP 422 (card [***] <b>expired); fix that first" in run.out
    assert "<b>" not in (headroom.folder / "summary.md").read_text()
    assert len(run.result["steps"]) <= 2


@pytest.mark.parametrize(("where", "status"), [("on_start", 2), ("read", 1)])
def test_a_refused_login_is_named_and_the_locustfile_is_not_blamed(headroom, server, where, status):
    locustfile = headroom.locustfile(f"""
        class Visitor(HttpUser):
            def {where}(self):
                self.client.post("/login?status=401&detail=bad_token", name="/login").json()["id"]
            tasks = [{where}]
    """)
    run = headroom.quick(server.url, "-f", locustfile, "--duration=1s")

    assert run.status == status
    assert "POST /login failed with HTTP 401 (bad token), and then" in run.out + run.err
    assert "fix the locustfile" not in run.out + run.err


def test_an_errors_kind_follows_the_reply_and_not_the_locustfiles_words(headroom, server):
    locustfile = headroom.locustfile("""
        class Visitor(FastHttpUser):
            @task
            def visit(self):
                for status, words in ((503, "bad"), (500, "bad"), (200, "no answer in it")):
                    url = f"/?status={status}"
                    with self.client.get(url, name="page", catch_response=True) as reply:
                        reply.failure(words)
    """)
    run = headroom.quick(server.url, "-f", locustfile, "--duration=1s")

    assert {(e["message"], e["kind"], e["status"]) for e in run.result["errors"]} == {
        ("bad", "status", 503),
        ("bad", "status", 500),
        ("no answer in it", "other", None),
    }
    assert sum(error["count"] for error in run.result["errors"]) == 50


def test_expect_judges_every_body(headroom, server):
    plain = headroom.quick(server.url, "--duration=1s", "--expect=hello")
    locustfile = getting(headroom, "HttpUser", "/right", "/wrong?binary=1")
    mixed = headroom.quick(server.url, "-f", locustfile, "--duration=1s", "--expect=hello")
    wrong = headroom.quick(server.url, "--duration=1s", "--expect=goodbye")

    assert (plain.status, wrong.status, wrong.result["failures"]) == (0, 1, 50)
    assert [(e["route"], e["message"]) for e in mixed.result["errors"]] == [
        ("GET /wrong", 'the body does not contain "hello"')
    ]


def test_the_load_is_spread_over_the_addresses_of_a_name(headroom, start_server, user_class):
    server = start_server("0.0.0.0")
    locustfile = headroom.locustfile(f"""
        import socket, gevent.socket
        def resolve(host, port, *_, **__):
            kind = (socket.AF_INET, socket.SOCK_STREAM, 6, "")
            return [(*kind, (f"127.0.0.{{n}}", port)) for n in (2, 3)]
        socket.getaddrinfo = gevent.socket.getaddrinfo = resolve
        class Visitor({user_class}):
            tasks = [lambda user: user.client.get("/")]
    """)
    run = headroom.quick(server.url.replace("0.0.0.0", "localhost"), "-f", locustfile)

    assert (run.status, "several_addresses" in run.warnings) == (0, True)
    assert min(server.seen()["addresses"].get(f"127.0.0.{n}", 0) for n in (2, 3)) > 10


@pytest.mark.parametrize(
    ("user", "query"),
    [
        (None, "flood=body"),
        ("FastHttpUser", "flood=head"),
        ("FastHttpUser", "bomb=gzip"),
        ("FastHttpUser", "bomb=br"),
        ("FastHttpUser", "bomb=gzip,gzip"),
        ("HttpUser", "flood=body"),
        ("HttpUser", "bomb=gzip"),
    ],
)
def test_a_reply_past_the_limit_is_refused_under_a_cap_on_memory(headroom, server, user, query):
    what = (
        [server.url, "-f", getting(headroom, user, f"/big?{query}")]
        if user
        else [f"{server.url}/big?{query}"]
    )
    run = headroom.quick(*what, "--rate=2", "--timeout=60s", prefix=UNDER_A_CAP)

    assert run.status == 2
    assert "headroom: GET /big: the " in run.err
    assert "MB, which is headroom's limit" in run.err


def test_a_streamed_reply_may_be_larger(headroom, server):
    locustfile = headroom.locustfile("""
        class Viewer(FastHttpUser):
            @task
            def watch(self):
                reply = self.client.get("/?flood=body", stream=True)
                for _ in range(100):
                    reply.read(1_000_000)
                print("watched")
                self.environment.runner.quit()
    """)
    run = headroom.quick(server.url, "-f", locustfile, "--rate=0.02", "--duration=100s")

    assert (run.reasons, "watched" in run.err) == (["stopped"], True)


@pytest.mark.parametrize("command", ["check http://127.0.0.1:1 --rate 5", "worker 127.0.0.1:1"])
def test_too_many_processes_are_refused_before_any_starts(headroom, command):
    run = headroom(*command.split(), "--processes=500", prefix=UNDER_A_CAP)

    assert (run.status, "above the limit of 128" in run.err) == (2, True)


def test_more_processes_than_the_memory_holds_are_refused(monkeypatch):
    monkeypatch.setattr(machine, "room_for_processes", lambda: 3)
    settings = config.load({"url": "http://127.0.0.1:1", "processes": "4"})

    with (
        pytest.raises(CannotRun, match="enough for 3, not 4"),
        generator.start(settings, Progress()),
    ):
        pass


@pytest.mark.parametrize(
    ("cpus", "rate", "count"), [("0", 600, 1), ("0,1", 600, 2), ("0,1", 50, 1)]
)
def test_auto_gives_a_process_to_each_cpu_that_the_rate_needs(headroom, server, cpus, rate, count):
    flags = [f"--rate={rate}", "--duration=200ms", "--processes=auto"]
    run = headroom.quick(server.url, *flags, prefix=["taskset", "-c", cpus])

    assert run.result["generator"]["processes"] == count
