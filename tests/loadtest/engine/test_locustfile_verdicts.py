"""If stock Locust would exit non-zero because of what a locustfile says, headroom does not pass."""

import textwrap

import pytest

READER = """
class Reader(FastHttpUser):
    @task
    def read(self):
        self.client.get("/page")
"""
FIRE = (
    'events.request.fire(request_type="FLOW", name="order", response_time=5000, '
    "response_length=0, exception={}, context={{}})"
)


@pytest.fixture
def check(headroom, server):
    def check(source, *flags, reader=READER, **options):
        file = headroom.locustfile(reader + textwrap.dedent(source))
        return headroom.quick(server.url, "-f", file, "--duration=1s", *flags, **options)

    return check


def on(event, action):
    return f"@events.{event}.add_listener\ndef listener(environment=None, **_):\n    {action}\n"


@pytest.mark.parametrize(
    ("source", "processes", "status", "said"),
    [
        (on("quitting", "environment.process_exit_code = 7"), 1, 1, "exit code to 7"),
        (on("test_start", "environment.process_exit_code = 1"), 1, 1, "exit code to 1"),
        (on("quitting", "raise SystemExit(4)"), 1, 1, "exit code to 4"),
        (on("test_stop", FIRE.format('"unbalanced"')), 2, 1, "FLOW order: unbalanced"),
        (on("test_start", "environment.stats.log_error('DB', 'seed', 'no')"), 1, 1, "DB seed: no"),
        (on("test_start", "1 / 0"), 2, 2, "ZeroDivisionError: division by zero (in listener"),
        (on("request", "1 / 0"), 1, 2, "a listener of the locustfile raised"),
        (on("quit", "1 / 0"), 1, 2, "a listener of the locustfile raised"),
        (on("init", "environment.runner.quit()"), 1, 3, "called runner.quit()"),
    ],
    ids=["gate", "early", "exit", "late-event", "stats", "start", "request", "quit", "quits"],
)
def test_a_listener_can_keep_a_run_from_passing(check, source, processes, status, said):
    run = check(source, f"--processes={processes}")

    assert (run.status, said in run.out + run.err) == (status, True)
    assert "PASS" not in run.out
    assert "Traceback" not in run.err


@pytest.mark.parametrize("processes", [1, 2])
def test_every_process_can_judge_the_statistics_of_the_whole_run(check, processes):
    count = "environment.stats.get('/page', 'GET').num_requests"
    gate = f"environment.process_exit_code = int({count} != 50)"
    run = check(on("quitting", f"{gate}; print('judged')"), f"--processes={processes}")

    assert (run.status, run.err.count("judged")) == (0, 1 if processes == 1 else 3)


def test_a_listener_that_abandons_the_task_hides_no_failure(check):
    run = check(
        """
        from locust.exception import RescheduleTask
        @events.request.add_listener
        def abandon(exception, **_):
            if exception:
                raise RescheduleTask()
        class Buyer(HttpUser):
            @task
            def buy(self):
                with self.client.get("/", catch_response=True) as reply:
                    reply.failure("the body is wrong")
        """,
        reader="",
    )

    assert (run.status, run.result["failures"]) == (1, 50)


@pytest.mark.parametrize(("error", "status"), [("None", 0), ('OSError("lost")', 1)])
def test_its_own_events_are_routes_that_are_no_part_of_the_rate(check, error, status):
    run = check("", "--p99=4s", reader=f"{READER}        {FIRE.format(error)}\n")

    flow = run.routes["FLOW order"]
    assert (run.status, run.result["requests"], run.result["failures"]) == (status, 50, 0)
    assert (flow["requests"], flow["failures"], flow["own"]) == (50, 50 * status, True)


@pytest.mark.parametrize("processes", [1, 2])
def test_a_brake_stops_the_load_and_fails_the_run_even_in_the_warm_up(check, server, processes):
    run = check(
        """
        import gevent
        Reader.tasks = [lambda user: user.client.get("/?status=500")]
        @events.init.add_listener
        def arm(environment, **_):
            def brake():
                while environment.stats.total.fail_ratio < 0.5:
                    gevent.sleep(0.1)
                environment.runner.quit()
            gevent.spawn(brake)
        """,
        "--warmup=100s",
        f"--processes={processes}",
    )

    assert (run.status, run.reasons) == (1, ["exit_code", "stopped"])
    assert len(server.seen()["times"]) < 1000


def test_a_task_that_keeps_raising_is_not_excused_by_one_old_failure(check):
    run = check(
        """
        def read(user):
            first = not hasattr(user, "began")
            user.began = user.client.get("/?status=503" if first else "/")
            assert first, "the total is wrong"
        Reader.tasks = [read]
        """,
        "--max-errors=50%",
    )

    assert (run.status, run.routes["TASK Reader"]["failures"] > 0) == (1, True)


@pytest.mark.parametrize("processes", [1, 2])
def test_users_may_wait_for_each_other_and_take_an_account_each(headroom, server, processes):
    locustfile = headroom.locustfile("""
        from gevent.event import Event
        everyone_here, accounts = Event(), []
        events.spawning_complete.add_listener(lambda **_: everyone_here.set())

        @events.test_start.add_listener
        def seed(environment, **_):
            accounts[:] = range(environment.runner.target_user_count)

        class Reader(FastHttpUser):
            tasks = [lambda user: user.client.get("/")]
            def on_start(self):
                everyone_here.wait()
                self.account = accounts.pop()
    """)
    options = f"--rate=10 --max-rate=10 --duration=1s --warmup=0 --p99=5s --processes={processes}"
    run = headroom("find", server.url, "-f", locustfile, *options.split(), "--", "--users=3")

    assert (run.status, len(run.result["steps"]), run.result["requests"]) == (0, 2, 10)


def test_test_functions_run_as_users_and_a_failed_assertion_is_named(headroom, server):
    file = headroom.folder / "test_shop.py"
    file.write_text('def test_home(session):\n    assert session.get("/page").text != ""\n')
    passed = headroom.quick(server.url, "-f", file, "--duration=1s")
    file.write_text(file.read_text().replace("!=", "=="))
    failed = headroom.quick(server.url, "-f", file, "--duration=1s")

    assert (passed.status, passed.routes["GET /page"]["requests"]) == (0, 50)
    assert (failed.status, "test_shop.py line 2" in failed.err) == (2, True)


def test_its_own_arguments_come_after_two_dashes(check, server):
    source = """
        @events.init_command_line_parser.add_listener
        def options(parser):
            parser.add_argument("--tenant", required=True)
        Reader.tasks = [lambda user: user.client.get("/" + user.environment.parsed_options.tenant)]
    """
    missing = check(source)
    given = check(source, "--processes=2", "--", "--tenant", "blue", "--run-time=1h")

    assert (missing.status, "required: --tenant" in missing.err) == (2, True)
    assert (given.status, server.seen()["paths"]) == (0, {"/blue": 50})
    assert "locust_option" in given.warnings


TAGGED = """
class Admin(FastHttpUser):
    @tag("destructive")
    @task
    def wipe(self):
        self.client.delete("/everything")
"""


@pytest.mark.parametrize(
    ("flags", "name", "text"),
    [
        (["--exclude-tags", "destructive"], None, None),
        ([], "locust.conf", "\ufeff# ours\r\nexclude-tags = [destructive, other]\r\n"),
        ([], "pyproject.toml", '[tool.locust]\nexclude-tags = ["destructive"]\n'),
        ([], "LOCUST_EXCLUDE_TAGS", "destructive"),
    ],
    ids=["flag", "conf", "pyproject", "environment"],
)
def test_an_excluded_task_is_never_sent(check, headroom, server, flags, name, text):
    if name and "." in name:
        (headroom.folder / name).write_text(text)
    run = check(TAGGED, *flags, env={name: text} if name and name.isupper() else None)

    assert (run.status, server.seen()["paths"]) == (0, {"/page": 50})
    assert ("tags" in run.warnings) == bool(name)


def test_tags_choose_tasks_and_a_misspelt_one_sends_nothing(check, server):
    misspelt = check(TAGGED, "--exclude-tags", "destructive", "destrcutive")
    chosen = check(TAGGED, "--tags=destructive")

    assert (misspelt.status, "no task has the tag destrcutive" in misspelt.err) == (2, True)
    assert (chosen.status, server.seen()["paths"]) == (0, {"/everything": 50})
