"""Ordinary locustfiles run unchanged, at a true request rate."""

import subprocess
import sys

import httpx2
import pytest

from benchmarks.stacks import free_port
from tests.support.projects import generate


def test_a_journey_with_a_login_runs_in_order_at_the_request_rate(headroom, server, user_class):
    (headroom.folder / "neighbour.py").write_text("BASKET = '/basket'")
    locustfile = headroom.locustfile(f"""
        import random
        from neighbour import BASKET

        class Journey(SequentialTaskSet):
            def on_start(self):
                self.client.get("/welcome")

            @task
            def browse(self):
                self.client.get(f"/item/{{random.random()}}", name="/item/[id]")
                self.client.post(BASKET, json={{}})

            @task
            def pay(self):
                self.client.post("/pay")

        class Shopper({user_class}):
            host = "{server.url}"
            wait_time = constant(60)
            tasks = [Journey]

            def on_start(self):
                self.client.post("/login?cookie=ann")

            def on_stop(self):
                self.client.post("/logout")
    """)
    run = headroom.quick("-f", locustfile, "--rate=60", "--duration=3s")

    assert (run.status, run.result["requests"], run.result["url"]) == (0, 180, server.url)
    assert set(run.routes) == {"GET /item/[id]", "POST /basket", "POST /pay"}
    users, paths = run.result["generator"]["users"], server.seen()["paths"]
    assert 0 <= paths["/basket"] - paths["/pay"] <= users
    assert paths["/pay"] == run.routes["POST /pay"]["requests"] >= 30
    assert paths["/login"] == paths["/welcome"] == paths["/logout"] == users
    assert server.seen()["headers"]["cookie"] == "session=ann"
    assert "wait_time" in run.warnings


def test_weights_hold_even_when_one_class_is_slow(headroom, server):
    locustfile = headroom.locustfile("""
        class Reader(FastHttpUser):
            weight = 3
            tasks = [lambda user: user.client.get("/read")]
        class Writer(HttpUser):
            tasks = [lambda user: user.client.post("/write?delay=0.5")]
        class Admin(FastHttpUser):
            fixed_count = 20
            tasks = [lambda user: user.client.get("/admin")]
        class Retired(User):
            weight = 0
    """)
    run = headroom.quick(server.url, "-f", locustfile)

    assert server.seen()["paths"] == {"/read": 60, "/write": 20, "/admin": 20}
    assert "fixed_count" in run.warnings


def test_catch_response_decides_the_outcome(headroom, server, user_class):
    locustfile = headroom.locustfile(f"""
        class Judge({user_class}):
            @task
            def judge(self):
                with self.client.get("/?status=404", name="gone", catch_response=True) as outer:
                    with self.client.get("/", name="wrong", catch_response=True) as inner:
                        inner.failure("not what was ordered")
                    outer.success()
                self.client.get("/", name="unmarked", catch_response=True)
    """)
    run = headroom.quick(server.url, "-f", locustfile)

    assert run.result["requests"] == len(server.seen()["times"]) == 100
    assert run.routes["GET wrong"]["failures"] == run.routes["GET wrong"]["requests"]
    assert run.routes["GET unmarked"]["failures"] == 0
    # A user may be inside the outer block, still unmarked, when the timetable runs out.
    assert run.routes["GET gone"]["failures"] == 0
    assert run.result["errors"][0]["message"] == "not what was ordered"


def test_requests_from_spawned_greenlets_and_reentered_task_sets_are_paced(headroom, server):
    locustfile = headroom.locustfile("""
        import gevent
        from locust.exception import StopUser

        class Page(TaskSet):
            def on_start(self):
                self.client.get("/enter")

            @task
            def assets(self):
                gevent.joinall([gevent.spawn(self.client.get, "/asset") for _ in range(3)])
                self.user.pages += 1
                if self.user.pages == 3:
                    raise StopUser
                self.interrupt()

        class Browser(FastHttpUser):
            pages = 0
            tasks = [Page]
    """)
    run = headroom.quick(server.url, "-f", locustfile)

    paths = server.seen()["paths"]
    assert (run.status, run.result["requests"]) == (0, 100)
    assert paths["/asset"] == run.routes["GET /asset"]["requests"]
    assert 0 < run.routes["GET /enter"]["requests"] < paths["/enter"]


def test_events_fire_and_locusts_own_configuration_is_not_read(headroom, server, tmp_path):
    for name in (".locust.conf", "locust.conf"):
        (tmp_path / name).write_text("colour = red\n")
    locustfile = headroom.locustfile("""
        @events.init_command_line_parser.add_listener
        def _(parser):
            parser.add_argument("--colour", default="blue", env_var="LOCUST_COLOUR")

        NAMES = "init test_start spawning_complete test_stopping test_stop quitting quit"
        for name in NAMES.split():
            getattr(events, name).add_listener(lambda name=name, **_: print("event", name))

        class Visitor(FastHttpUser):
            @task
            def visit(self):
                self.client.get("/" + self.environment.parsed_options.colour)
    """)
    env = {"HOME": str(tmp_path), "LOCUST_COLOUR": "green", "LOCUST_SKIP_MONKEY_PATCH": "1"}
    run = headroom.quick(server.url, "-f", locustfile, "--duration=200ms", env=env)

    assert server.seen()["paths"] == {"/blue": 10}
    events = [line.split()[1] for line in run.err.splitlines() if line.startswith("event")]
    assert (
        " ".join(events)
        == "init test_start spawning_complete test_stopping test_stop quitting quit"
    )


def test_a_locustfiles_own_timeout_is_not_reported_as_ours(headroom, server):
    locustfile = headroom.locustfile("""
        class Impatient(HttpUser):
            tasks = [lambda user: user.client.get("/?hang=0", timeout=0.2)]
    """)
    run = headroom.quick(server.url, "-f", locustfile, "--duration=200ms")

    assert "timeout=0.2" in run.result["errors"][0]["message"]


def test_users_asleep_in_their_tasks_are_not_blamed_on_the_server(headroom, server):
    locustfile = headroom.locustfile("""
        import time
        class Sleeper(FastHttpUser):
            @task
            def doze(self):
                self.client.get("/")
                time.sleep(60)
    """)
    few_files = ["prlimit", "--nofile=120"]
    run = headroom.quick(server.url, "-f", locustfile, "--timeout=2s", prefix=few_files)

    assert (run.status, run.reasons[0], run.result["failures"]) == (3, "generator", 80)
    assert "user_cap" in run.warnings


def test_endless_distinct_urls_do_not_make_endless_routes(headroom, server):
    locustfile = headroom.locustfile("""
        import uuid
        class Visitor(FastHttpUser):
            tasks = [lambda user: user.client.get(f"/{uuid.uuid4()}")]
    """)
    run = headroom.quick(server.url, "-f", locustfile, "--rate=150", "--duration=1s")

    assert (len(run.routes), run.routes["(other routes)"]["requests"]) == (101, 50)
    assert "many_routes" in run.warnings


@pytest.mark.parametrize("where", ["on_start", "read"])
def test_code_that_trips_over_a_failing_server_is_a_fail_not_a_crash(headroom, server, where):
    locustfile = headroom.locustfile(f"""
        class Visitor(FastHttpUser):
            def {where}(self):
                self.client.get("/?status=503").json()["token"]
            tasks = [{where}]
    """)
    run = headroom.quick(server.url, "-f", locustfile, "--duration=1s", "--timeout=2s")

    assert (run.status, run.result["failures"]) == (1, 50)
    assert "task_raised" in run.warnings
    assert "Traceback" not in run.err
    assert len(server.seen()["times"]) < 400


def test_the_run_waits_for_an_on_start_that_is_still_being_answered(headroom, server):
    locustfile = headroom.locustfile("""
        class Visitor(FastHttpUser):
            tasks = [lambda user: user.client.get("/")]

            def on_start(self):
                for _ in range(20):
                    self.client.get("/ids?delay=0.2")
    """)
    run = headroom.quick(server.url, "-f", locustfile, "--duration=1s", "--timeout=2s")

    assert (run.status, run.result["requests"], list(run.routes)) == (0, 50, ["GET /"])


VISITOR = "class Visitor(FastHttpUser):\n    tasks = [lambda user: user.client.get('/')]\n"


@pytest.mark.parametrize(
    ("source", "named"),
    [
        (VISITOR + "class Ramp(LoadTestShape):\n    def tick(self): ...", "LoadTestShape, Ramp"),
        ("class Socket(User):\n    tasks = [print]", "Socket in locustfile.py is not an HttpUser"),
        ("class Idle(HttpUser): ...", "Idle in locustfile.py has no @task"),
        ("", "has no user"),
        ("import nowhere", "No module named 'nowhere' (in <module>, locustfile.py line 2)"),
        (
            VISITOR + "    @task(99)\n    def buy(self): 1 / 0",
            "zero (in buy, locustfile.py line 5)",
        ),
        (VISITOR + "    def on_start(self): {}['token']", "KeyError: 'token' (in on_start"),
        ("class Mute(HttpUser):\n    tasks = [lambda user: None]", "sent no request"),
        (VISITOR + "    def on_start(self): __import__('os')._exit(7)", "status 7"),
    ],
    ids=["shape", "not-http", "no-task", "no-user", "import", "task", "on-start", "mute", "crash"],
)
def test_what_cannot_run_is_named(headroom, server, source, named):
    locustfile = headroom.locustfile(source)
    run = headroom.quick(server.url, "-f", locustfile, "--duration=1s", "--timeout=1s")

    assert run.status == 2
    assert named in run.err


def test_the_generated_locustfile_runs_from_locusts_own_web_page(spawn, server, tmp_path):
    page = f"http://127.0.0.1:{(port := free_port())}"
    locustfile = generate(tmp_path) / "loadtest/locustfile.py"
    web = ["--web-host=127.0.0.1", f"--web-port={port}"]
    locust = spawn([sys.executable, "-m", "locust", "-f", locustfile, *web], stderr=subprocess.PIPE)
    assert any("Starting web interface" in line for line in locust.stderr)

    client = httpx2.Client(transport=httpx2.HTTPTransport(retries=8))
    assert "Visitor" in client.get(page, timeout=60).text
    swarm = {"user_count": 1, "spawn_rate": 1, "host": server.url}
    assert client.post(f"{page}/swarm", data=swarm, timeout=60).json()["success"]
    server.wait_for_requests(100)
    assert "/examples/greetings" in server.seen()["paths"]
