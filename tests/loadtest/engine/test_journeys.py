"""The measured part of a run has the locustfile's steady mix, or the run does not pass."""

import pytest

SLEEPS = """
    import time
    class Shopper(FastHttpUser):
        @task
        def buy(self):
            self.client.get("/home")
            time.sleep(2.5)
            self.client.get("/cart")
            time.sleep(2.5)
            self.client.post("/checkout")
"""
SEQUENCE = """
    import time
    class Steps(SequentialTaskSet):
        tasks = [
            lambda steps: (steps.client.get("/home"), time.sleep(2.5)),
            lambda steps: (steps.client.get("/cart"), time.sleep(2.5)),
            lambda steps: steps.client.post("/checkout"),
        ]
    class Shopper(HttpUser):
        tasks = [Steps]
"""
MANY_STEPS = """
    class Shopper(FastHttpUser):
        @task
        def buy(self):
            for path in ("/home", "/cart", "/checkout"):
                for _ in range(20):
                    self.client.get(path)
"""


@pytest.mark.parametrize(
    ("source", "flags"),
    [(SLEEPS, ["--processes=2"]), (SEQUENCE, ["--warmup=1s"]), (MANY_STEPS, ["--warmup=1s"])],
    ids=["sleeps", "sequence", "many-steps"],
)
def test_a_run_that_is_shorter_than_a_journey_has_every_step(headroom, server, source, flags):
    run = headroom.quick(server.url, "-f", headroom.locustfile(source), "--rate=150", *flags)

    assert (run.status, run.result["requests"]) == (0, 300)
    assert [route["requests"] for route in run.routes.values()] == pytest.approx([100] * 3, abs=30)


def test_a_last_step_that_fails_is_found(headroom, server):
    file = headroom.locustfile(SLEEPS.replace("/checkout", "/checkout?status=500"))
    run = headroom.quick(server.url, "-f", file)

    assert run.status == 1 and "no lower rate will help" in run.out


def test_a_sleep_past_the_limit_is_inconclusive_at_once(headroom, server):
    file = headroom.locustfile(SLEEPS.replace("2.5", "600"))
    run = headroom.quick(server.url, "-f", file, "--warmup=1s")

    assert (run.status, run.reasons) == (3, ["journey_too_long"])
    assert "Shopper.buy takes over 120 s" in run.out and "Next: shorten" in run.out

    run = headroom("find", server.url, "-f", file, "--warmup=0", "--p99=5s", "--target=100")
    assert (run.status, run.result["capacity"], run.result["sizing"]) == (3, 0, None)
    assert "the capacity is unknown" in run.out


def test_a_step_that_no_user_reaches_is_named(headroom, server):
    file = headroom.locustfile("""
        class Steps(SequentialTaskSet):
            @task
            def look(self):
                self.client.get("/")
                self.interrupt()
            @task
            def pay(self):
                self.client.post("/pay")
        class Shopper(FastHttpUser):
            tasks = [Steps]
    """)
    run = headroom.quick(server.url, "-f", file, "--rate=200", "--warmup=1s")

    assert (run.status, run.reasons) == (3, ["task_not_run"]) and "Steps.pay never ran" in run.out


def test_a_mix_that_changes_during_the_run_is_inconclusive(headroom, server):
    file = headroom.locustfile("""
        import itertools
        sent = itertools.count()
        class Visitor(FastHttpUser):
            tasks = [lambda user: user.client.get("/early" if next(sent) < 600 else "/late")]
    """)
    run = headroom.quick(server.url, "-f", file, "--rate=200", "--warmup=1s", "--duration=3s")

    assert (run.status, run.reasons) == (3, ["unsteady_mix"])


def test_users_that_stay_in_one_task_set_have_the_sets_weights(headroom, server):
    file = headroom.locustfile("""
        def staying(path):
            return type("Stay", (TaskSet,), {"tasks": [lambda tasks: tasks.client.get(path)]})
        class Visitor(FastHttpUser):
            tasks = {staying("/a"): 4, staying("/b"): 1, staying("/c"): 1}
    """)
    run = headroom.quick(server.url, "-f", file, "--rate=30", "--duration=4s", "--arrivals=even")

    assert set(run.routes) == {"GET /a", "GET /b", "GET /c"}
    assert run.routes["GET /a"]["requests"] == pytest.approx(80, abs=20)


def test_the_rarest_route_fails_the_run_if_it_never_works(headroom, server):
    file = headroom.locustfile("""
        class Visitor(FastHttpUser):
            tasks = {
                lambda user: user.client.get("/"): 20_000,
                lambda user: user.client.get("/rare?status=500", name="/rare"): 1,
            }
    """)
    run = headroom.quick(server.url, "-f", file, "--warmup=1s", "--max-errors=5%")

    assert (run.status, run.reasons) == (1, ["route_fails"])
    assert "GET /rare failed 2 of 2 times" in run.out or run.routes["GET /rare"]


def test_all_that_was_sent_is_shown(headroom, server):
    file = headroom.locustfile("""
        class Member(FastHttpUser):
            tasks = [lambda user: user.client.get("/?delay=0.3")]
            def on_start(self):
                self.client.post("/login")
            def on_stop(self):
                self.client.post("/logout")
    """)
    run = headroom.quick(server.url, "-f", file, "--warmup=1s")

    seen, sent = server.seen()["paths"], run.result["unjudged"]
    unpaced = {route["name"]: route["requests"] for route in sent["unpaced"]}
    assert unpaced == {"POST /login": seen["/login"], "POST /logout": seen["/logout"]}
    assert run.result["requests"] + sent["warmup"][0]["requests"] == seen["/"]
    assert "Also sent, and not judged" in run.out
