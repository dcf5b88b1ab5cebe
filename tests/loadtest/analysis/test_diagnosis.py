"""The rules, on profiles that are made up here. tests/runtime/postgres has them on real ones."""

from copy import copy

import pytest
from msgspec import structs

from benchmarks.stacks import free_port
from headroom.analysis import templates, verdict
from headroom.analysis.diagnosis import flames
from headroom.analysis.diagnosis.explain import explain, unnamed_routes
from headroom.analysis.diagnosis.profile import Frame, Pile, Profile, ProfileLine
from headroom.analysis.fleet import sizing
from headroom.options import config
from headroom.report.content import advice, inside
from headroom.report.files import publish
from headroom.result import Check, Error, Latency, Limits, Result, Route, Step

SECONDS = 10
ORDERS, HOME = "GET /orders/{id}", "GET /"
HANDLER = Frame("src/shop/orders.py", 7, "order", "own")
CHARGE = Frame("src/shop/payments.py", 42, "charge", "own")
CLIENT = Frame("httpx/_client.py", 900, "send", "library")
ENGINE = Frame("sqlalchemy/engine/base.py", 1400, "execute", "library")
FRAMEWORK = Frame("flask/app.py", 900, "dispatch_request", "library")
AT_CHARGE = "src/shop/payments.py:42 in charge"


def costs(route, requests, **each):
    each.setdefault("cpu", 0.001)
    each.setdefault("total", sum(value for kind, value in each.items() if kind != "queries"))
    return route, {kind: value * requests for kind, value in each.items()} | {"requests": requests}


def sample(route, kind, value, *stack, detail="", transaction=False, thread=False):
    return route, kind, detail, transaction, thread, value, stack or (HANDLER, CHARGE, CLIENT)


def profile(groups, samples=(), cpu=0.2, starved=0.0, refused=0, used=None, deaths=None, pauses=()):
    """One worker on one CPU. `cpu`, `starved` and the values of `used` are shares of the time."""
    frames = list({frame for *_, stack in samples for frame in stack})
    numbered = [(*rest, [frames.index(frame) for frame in stack]) for *rest, stack in samples]
    made, status = Profile(), ProfileLine(max_in_flight=6)
    line = ProfileLine(
        1, SECONDS, cpu * SECONDS, starved * SECONDS, 2**26, groups, frames, numbered
    )
    line.collections = list(pauses)
    last = ProfileLine(max_in_flight=6, proxy_errors={"503": refused}, deaths=deaths or {})
    shares = {"workers": cpu, "all": 1} | used if used else {}
    last.cpu_use = {who: share * SECONDS for who, share in shares.items()}
    made.add("one", status, status, 0)
    made.add("one", line, status, SECONDS)
    made.add("one", last, status, SECONDS)
    return made


def http_error(route, status, count):
    return Error(route, f"HTTP {status}", count, kind="status", status=status)


def judged(seen, p99=900, home_p99=5, errors=()):
    def figures(requests, ms, name=None):
        failures = sum(error.count for error in errors if name in (None, error.route))
        latency = Latency(5, ms, ms, ms, 5) if p99 else None
        return {
            "requests": requests,
            "failures": failures,
            "latency_ms": latency,
            "best_case_ms": latency,
        }

    result = Result(
        command="check",
        url="http://shop",
        started_at="2026-01-01T00:00:00Z",
        duration_s=SECONDS,
        limits=Limits(p99_ms=250, max_errors=0.001),
        offered_rate=100,
        achieved_rate=100,
        routes=[
            Route(name=HOME, **figures(800, home_p99, HOME)),
            Route(name="GET order", **figures(200, p99, "GET order")),
        ],
        errors=list(errors),
        **figures(1000, p99),
    )
    verdict.conclude(result, verdict.judge(result))
    explain(result, seen, {"GET order": "/orders/7"})
    return result


QUICKLY = {"requests": 1, "failures": 0, "latency_ms": Latency(*[5] * 5)}
PASSED = Step(offered_rate=9, achieved_rate=9, verdict="pass", reasons=[], **QUICKLY)
QUICK = costs(HOME, 800)
QUEUED = costs(HOME, 800, queue=0.5)
IN_DATABASE = HANDLER, CHARGE, ENGINE
CASES = {
    "CPU in a handler": (
        profile(
            [QUEUED, costs(ORDERS, 200, cpu=0.04, queue=0.5)],
            [sample(ORDERS, "cpu", 8), sample(HOME, "cpu", 1, FRAMEWORK)],
            cpu=0.95,
        ),
        ("cpu", ORDERS, AT_CHARGE, False),
    ),
    "CPU in a few requests on threads, none of which was sampled": (
        profile(
            [QUEUED, costs(ORDERS, 200, cpu=0.002, queue=0.5)],
            [sample(ORDERS, "cpu", 0.4, thread=True), sample(HOME, "cpu", 0.8, FRAMEWORK)],
            cpu=0.95,
        ),
        ("unknown", None, None, False),
    ),
    "CPU in a middleware": (
        profile(
            [costs(HOME, 800, cpu=0.009, queue=0.5), costs(ORDERS, 200, cpu=0.009, queue=0.5)],
            [sample(HOME, "cpu", 7, CHARGE), sample(ORDERS, "cpu", 2, CHARGE)],
            cpu=0.95,
        ),
        ("cpu", None, AT_CHARGE, False),
    ),
    "CPU in a middleware that the timer met in one route only": (
        profile(
            [costs(HOME, 800, cpu=0.009, queue=0.5), costs(ORDERS, 200, cpu=0.009, queue=0.5)],
            [sample(HOME, "cpu", 9, CHARGE)],
            cpu=0.95,
        ),
        ("cpu", None, AT_CHARGE, False),
    ),
    "CPU in the framework alone": (
        profile(
            [costs(HOME, 800, cpu=0.01, queue=0.5), costs(ORDERS, 200, queue=0.5)],
            [sample(HOME, "cpu", 8, FRAMEWORK)],
            cpu=0.95,
        ),
        ("cpu", HOME, None, False),
    ),
    "a blocking call": (
        profile(
            [QUEUED, costs(ORDERS, 200, blocked=0.04, queue=0.5)], [sample(ORDERS, "blocked", 8)]
        ),
        ("blocked_loop", ORDERS, AT_CHARGE, False),
    ),
    "threads that another route holds": (
        profile(
            [costs(HOME, 800, thread=0.8), costs(ORDERS, 200, thread=0.8, total=1)],
            [sample(HOME, "thread", 640, FRAMEWORK), sample(ORDERS, "other", 40, thread=True)],
        ),
        ("threads", ORDERS, AT_CHARGE, False),
    ),
    "connections that another route holds": (
        profile(
            [costs(HOME, 800, connection=0.8), costs(ORDERS, 200, connection=0.8, outbound=0.2)],
            [
                sample(HOME, "connection", 640, ENGINE),
                sample(ORDERS, "outbound", 40, transaction=True),
            ],
        ),
        ("db_pool", ORDERS, AT_CHARGE, False),
    ),
    "a query for each row": (
        profile(
            [QUICK, costs(ORDERS, 200, query=0.4, queries=21)],
            [
                sample(ORDERS, "queries", 4000, *IN_DATABASE),
                sample(ORDERS, "first_queries", 200, *IN_DATABASE),
            ],
        ),
        ("db_query", ORDERS, AT_CHARGE, True),
    ),
    "a lock": (
        profile(
            [QUICK, costs(ORDERS, 200, query=0.9, queries=1)],
            [sample(ORDERS, "query", 180, *IN_DATABASE, detail="UPDATE")],
        ),
        ("db_query", ORDERS, AT_CHARGE, True),
    ),
    "a slow downstream": (
        profile([QUICK, costs(ORDERS, 200, outbound=0.9)], [sample(ORDERS, "outbound", 180)]),
        ("downstream", ORDERS, AT_CHARGE, True),
    ),
    "a slow downstream beside a busy loop": (
        profile(
            [costs(HOME, 800, cpu=0.01), costs(ORDERS, 200, outbound=0.9)],
            [sample(ORDERS, "outbound", 180), sample(HOME, "cpu", 8, HANDLER)],
            cpu=0.8,
        ),
        ("downstream", ORDERS, AT_CHARGE, True),
    ),
    "a wait of no known kind": (
        profile([QUICK, costs(ORDERS, 200, total=0.9)], [sample(ORDERS, "other", 180, CHARGE)]),
        ("unknown", ORDERS, AT_CHARGE, False),
    ),
    "waits of every kind": (
        profile([QUICK, costs(ORDERS, 200, thread=0.3, query=0.3, outbound=0.3, queries=1)]),
        ("unknown", None, None, False),
    ),
    "workers that answered in time": (
        profile([QUICK, costs(ORDERS, 200, cpu=0.01)], [sample(ORDERS, "cpu", 2)]),
        ("unknown", None, None, False),
    ),
    "a pool of the app's own before a quick service": (
        profile(
            [QUICK, costs(ORDERS, 200, outbound=0.9)],
            [sample(ORDERS, "outbound", 160, detail="pool"), sample(ORDERS, "outbound", 20)],
        ),
        ("own_pool", ORDERS, AT_CHARGE, False),
    ),
    "a pool of the app's own before a service that is too slow by itself": (
        profile(
            [QUICK, costs(ORDERS, 200, outbound=0.9)],
            [sample(ORDERS, "outbound", 90, detail="pool"), sample(ORDERS, "outbound", 90)],
        ),
        ("downstream", ORDERS, AT_CHARGE, True),
    ),
    "an engine of the app's own": (
        profile(
            [QUICK, costs(ORDERS, 200, connection=0.8, query=0.05, queries=1)],
            [
                sample(ORDERS, "connection", 160, *IN_DATABASE, detail="pool"),
                sample(ORDERS, "query", 10, *IN_DATABASE),
            ],
        ),
        ("own_pool", ORDERS, AT_CHARGE, False),
    ),
    "a slow query that fills the pool, and is in time by itself": (
        profile(
            [QUICK, costs(ORDERS, 200, connection=0.8, query=0.05, queries=1)],
            [
                sample(ORDERS, "connection", 160, *IN_DATABASE, detail="our_pool"),
                sample(ORDERS, "query", 10, *IN_DATABASE),
            ],
        ),
        ("db_query", ORDERS, AT_CHARGE, False),
    ),
    "every query": (
        profile(
            [costs(HOME, 800, query=0.1, queries=1), costs(ORDERS, 200, query=0.9, queries=8)],
            [sample(ORDERS, "query", 180, *IN_DATABASE)],
        ),
        ("db_query", None, None, True),
    ),
    "a lock that the threads wait for": (
        profile(
            [QUICK, costs(ORDERS, 200, thread=0.6, total=0.9)],
            [sample(ORDERS, "other", 60, CHARGE, detail="lock", thread=True)],
        ),
        ("lock", ORDERS, AT_CHARGE, False),
    ),
    "a body from another service": (
        profile([QUICK, costs(ORDERS, 200, total=0.9)], [sample(ORDERS, "other", 180)]),
        ("downstream", ORDERS, AT_CHARGE, True),
    ),
    "nginx": (
        profile(
            [QUEUED, costs(ORDERS, 200, queue=0.5, blocked=0.0005)],
            [sample(ORDERS, "blocked", 0.1)],
            starved=0.6,
            used={"nginx": 0.75},
        ),
        ("cpu", None, None, False),
    ),
    "child processes": (
        profile(
            [QUICK, costs(ORDERS, 200, total=0.9)],
            [sample(ORDERS, "other", 180, CHARGE, Frame("subprocess.py", 1, "wait", "python"))],
            used={"children": 0.75},
        ),
        ("cpu", ORDERS, AT_CHARGE, False),
    ),
    "a task outside any request": (
        profile([QUEUED, costs(ORDERS, 200, queue=0.5)], [sample("", "blocked", 4)]),
        ("blocked_loop", None, AT_CHARGE, False),
    ),
    "a little blocking that explains nothing": (
        profile(
            [QUEUED, costs(ORDERS, 200, queue=0.5, blocked=0.002)],
            [sample(ORDERS, "blocked", 0.4)],
            starved=0.6,
        ),
        ("unknown", None, None, False),
    ),
    "the collector": (
        profile([QUEUED, costs(ORDERS, 200, queue=0.5)], pauses=[0.3, 0.4]),
        ("gc", None, None, False),
    ),
    "workers that were killed": (
        profile([QUEUED], deaths={"SIGKILL": 2}),
        ("memory", None, None, False),
    ),
    "workers that crashed": (
        profile([QUEUED], deaths={"SIGSEGV": 2}),
        ("errors", None, None, False),
    ),
    "other work on the machine": (
        profile(
            [QUEUED, costs(ORDERS, 200, queue=0.5, query=0.03, queries=1)],
            [sample(ORDERS, "query", 6, *IN_DATABASE)],
            starved=0.7,
            used={"idle": 0},
        ),
        ("starved", None, None, False),
    ),
    "a CPU that an older runtime cannot account for": (
        profile(
            [QUEUED, costs(ORDERS, 200, queue=0.5, starved=0.03)],
            [sample(ORDERS, "cpu", 1)],
            cpu=0.1,
            starved=0.8,
        ),
        ("unknown", None, None, False),
    ),
}


@pytest.mark.parametrize(("seen", "expected"), CASES.values(), ids=CASES)
def test_the_cause_is_named_or_is_unknown(seen, expected):
    result = judged(seen)
    found = result.diagnosis

    assert (found.cause, found.route, found.location, result.server.shared_limit) == expected
    assert ("More replicas will not help" in advice.next_step(result)) == expected[-1]
    fleet = sizing.size(100, 1000, 0.7)
    sizing.add_limits(fleet, 100, [PASSED], result)
    assert ("more replicas will not help" in fleet.arithmetic[-1]) == expected[-1]


@pytest.mark.parametrize(
    ("case", "worker_model", "words"),
    [
        ("a blocking call", "gevent", "set WORKER_MODEL=threads"),
        ("a blocking call", "asyncio", "use an async client"),
        ("a blocking call", None, "move that call off the event loop"),
        ("threads that another route holds", "threads", "raise APP_THREADS"),
        ("threads that another route holds", "asyncio", "raise APP_THREADS, or wait with an async"),
        ("threads that another route holds", None, "give the pool more threads"),
    ],
)
def test_the_advice_fits_the_workers_model_or_any(case, worker_model, words, monkeypatch):
    seen, expected = CASES[case]
    monkeypatch.setattr(seen, "worker_model", worker_model)
    found = judged(seen).diagnosis

    assert found.cause == expected[0] and found.advice.startswith(words)


def test_refusals_are_a_limit_only_if_nginx_made_them():
    refusals = [http_error(HOME, 503, 240), http_error("GET order", 503, 60)]
    groups = [QUICK, costs(ORDERS, 200, total=0.2)]

    by_nginx = judged(profile(groups, refused=300), p99=200, errors=refusals).diagnosis
    assert (by_nginx.cause, by_nginx.route) == ("limit", ORDERS)
    assert "MAX_IN_FLIGHT=6" in by_nginx.message
    assert judged(profile(groups), p99=200, errors=refusals).diagnosis.cause == "errors"


@pytest.mark.parametrize(
    ("reason", "held", "cause", "words"),
    [
        ("threads", {"thread": True}, "threads", "waiting for a thread"),
        ("database", {"transaction": True}, "db_pool", "database connection"),
        ("bodies", {}, "limit", "MAX_BODY_MEMORY"),
    ],
)
def test_a_service_that_sheds_has_quick_replies_but_says_why(reason, held, cause, words):
    groups = [QUICK, costs(ORDERS, 200, total=0.2)]
    seen = profile(groups, [sample(ORDERS, "other", 40, **held)], refused=300)
    seen.add("one", ProfileLine(refused={reason: 310}), ProfileLine(refused={reason: 10}), SECONDS)
    found = judged(seen, p99=200, errors=[http_error("GET order", 503, 300)]).diagnosis

    assert found.cause == cause and words in found.message


@pytest.mark.parametrize(
    ("waited", "held", "cause"),
    [
        ({"outbound": 0.15, "connection": 0.13}, {"transaction": True}, "db_pool"),
        ({"outbound": 0.19, "connection": 0.05}, {"transaction": True}, "db_pool"),
        ({"outbound": 0.15, "thread": 0.13}, {"thread": True}, "threads"),
        ({"outbound": 0.15, "connection": 0.13}, {}, "downstream"),
        ({"outbound": 0.19, "connection": 0.02}, {"transaction": True}, "downstream"),
        ({"outbound": 0.3, "connection": 0.25}, {"transaction": True}, "downstream"),
        (
            {"outbound": 0.15, "connection": 0.13},
            {"transaction": True, "detail": "pool"},
            "own_pool",
        ),
    ],
)
def test_a_call_that_is_in_time_is_blamed_for_the_pool_that_it_fills(waited, held, cause):
    seen = profile([QUICK, costs(ORDERS, 200, **waited)], [sample(ORDERS, "outbound", 30, **held)])
    found = judged(seen).diagnosis

    assert (found.cause, found.location) == (cause, AT_CHARGE)


@pytest.mark.parametrize(("cpu", "cause"), [(0.2, "db_pool"), (0.6, "unknown")])
def test_a_larger_pool_is_advised_only_if_the_cpu_has_room(cpu, cause):
    groups = [costs(ORDERS, 1000, query=0.004, queries=1, connection=0.05, thread=0.5)]
    seen = profile(groups, [sample(ORDERS, "query", 4, *IN_DATABASE)], cpu=cpu, refused=300)
    seen.add("one", ProfileLine(refused={"database": 300}), ProfileLine(), SECONDS)

    assert judged(seen, errors=[http_error("GET order", 503, 300)]).diagnosis.cause == cause


@pytest.mark.parametrize("p99", [None, 0.5])
def test_quick_replies_or_none_do_not_make_the_services_own_work_too_slow(p99):
    seen = profile([QUEUED, costs(ORDERS, 200, queue=0.5)], starved=0.7, used={"idle": 0})
    seen.add("one", ProfileLine(refused={"queue": 999}), ProfileLine(), SECONDS)
    refusals = [http_error(HOME, 503, 799), http_error("GET order", 503, 200)]

    assert judged(seen, p99=p99, errors=refusals).diagnosis.cause == "starved"


@pytest.mark.parametrize(("query", "is_shared"), [(0.1, False), (0.3, True)])
def test_more_replicas_are_ruled_out_only_by_a_wait_that_breaks_the_limit(query, is_shared):
    groups = [QUICK, costs(ORDERS, 200, query=query, queries=1)]
    seen = profile(groups, [sample(ORDERS, "query", 20, *IN_DATABASE)], refused=100)
    seen.add("one", ProfileLine(refused={"database": 100}), ProfileLine(), SECONDS)
    result = judged(seen, p99=110, errors=[http_error("GET order", 503, 100)])

    assert (result.diagnosis.cause, result.server.shared_limit) == ("db_query", is_shared)


def test_a_busy_machine_is_said_first_even_if_it_is_not_the_cause():
    groups = [QUICK, costs(ORDERS, 200, outbound=0.9)]
    seen = profile(groups, [sample(ORDERS, "outbound", 180)], starved=0.2, used={"idle": 0})
    found = judged(seen).diagnosis

    assert found.cause == "downstream" and found.message.startswith("the machine was busy")


@pytest.mark.parametrize(("also", "cause"), [([], "backlog"), (["falling_behind"], "cpu")])
def test_handlers_that_pile_up_are_a_symptom_if_the_requests_do_too(also, cause):
    seen = copy(CASES["CPU in a handler"][0])
    pile = Pile("handlers", ORDERS)
    line = seen.usage[0]._replace(seconds=1, cpu=0.95, cpu_allowed=1)
    seen.usage = [line._replace(at=at, piles={pile: 30 * at}) for at in range(SECONDS)]
    result = judged(Profile())
    verdict.conclude(result, [Check(code, "", "fail", "") for code in also])
    explain(result, seen, {"GET order": "/orders/7"})

    assert result.diagnosis.cause == cause


@pytest.mark.parametrize(
    ("got_through", "refused", "cause"),
    [(0, 190, "unknown"), (1, 190, "db_query"), (1, 0, "cpu")],
    ids=["none was measured", "the pool refused the rest", "the rest need no query"],
)
def test_requests_that_the_pool_refused_do_not_hide_a_query_for_each_row(
    got_through, refused, cause
):
    samples = [sample(ORDERS, "cpu", 6, *IN_DATABASE), sample(HOME, "cpu", 3, FRAMEWORK)]
    if got_through:
        samples.append(sample(ORDERS, "queries", 20 * got_through, *IN_DATABASE))
        samples.append(sample(ORDERS, "first_queries", got_through, *IN_DATABASE))
    orders = costs(ORDERS, 200, queue=0.5, queries=got_through / 10)
    seen = profile([QUEUED, orders], samples, cpu=0.95)
    seen.refused_for["database"] = refused
    found = judged(seen).diagnosis

    assert (found.cause, found.route, found.location) == (cause, ORDERS, AT_CHARGE)


def test_collections_on_threads_are_the_cause_though_no_loop_looks_busy():
    groups = [QUICK, costs(ORDERS, 200, cpu=0.02, queue=0.8)]
    seen = profile(groups, [sample(ORDERS, "cpu", 4)], cpu=0.3, pauses=[0.02] * 110)
    seen.usage = [seen.usage[0]._replace(cpu_allowed=SECONDS / 3)]  # one of three on a CPU

    assert judged(seen).diagnosis.cause == "gc"


@pytest.mark.parametrize(("cpu", "cause"), [(0.03, "memory"), (0.05, "cpu")])
def test_restarts_are_the_cause_if_the_requests_alone_would_fit(cpu, cause):
    groups = [QUEUED, costs(ORDERS, 200, cpu=cpu, queue=0.5)]
    seen = profile(groups, [sample(ORDERS, "cpu", 6)], cpu=0.7, starved=0.1, used={"workers": 0.97})
    seen.statuses["one"].max_worker_memory = 2**25
    diagnosis = judged(seen).diagnosis

    assert diagnosis.cause == cause
    assert diagnosis.message.startswith("1 worker outgrew MAX_WORKER_MEMORY")


@pytest.mark.parametrize(("limit", "warnings"), [(2**25, ["memory_grows"]), (2**27, [])])
def test_a_pass_warns_of_workers_that_outgrow_their_limit(limit, warnings):
    seen = profile([QUICK])
    seen.statuses["one"].max_worker_memory = limit
    result = judged(seen, p99=5)

    assert (result.verdict, [note.code for note in result.warnings]) == ("pass", warnings)


@pytest.mark.parametrize(("turn", "location"), [(0.03, None), (0.2, AT_CHARGE)])
def test_a_small_share_of_the_cpu_is_named_only_for_long_turns(turn, location):
    groups = [
        costs(HOME, 800, cpu=0.006, queue=0.3),
        costs(ORDERS, 1.4 / turn, cpu=turn, queue=0.3),
    ]
    samples = [sample(HOME, "cpu", 4.8, FRAMEWORK), sample(ORDERS, "cpu", 1.4)]

    assert judged(profile(groups, samples, cpu=0.62)).diagnosis.location == location


def test_a_leak_is_reported_though_the_run_fails_for_another_cause():
    seen = copy(CASES["CPU in a handler"][0])
    line = seen.usage[0]._replace(seconds=1, cpu=0.95, cpu_allowed=1)
    seen.usage = [line._replace(at=at, memory=2**26 + at * 2**20) for at in range(SECONDS)]
    result = judged(seen)

    assert result.diagnosis.cause == "cpu"
    assert result.server.memory_growth.each_second == pytest.approx(2**20, rel=0.1)


def test_routes_that_the_server_cannot_name_have_their_costs_together():
    seen = profile([QUICK, costs("GET unmatched", 200, cpu=0.004), costs("PUT unmatched", 9)])
    (unnamed,) = unnamed_routes(judged(seen).routes, seen)

    assert (unnamed.name, unnamed.cpu_ms) == ("GET (unnamed)", 4)


def test_a_rare_route_that_shedding_refused_is_not_the_cause():
    seen, _ = CASES["CPU in a handler"]
    result = judged(seen, errors=[http_error(HOME, 503, 400), http_error("GET rare", 503, 1)])
    result.routes.append(Route(name="GET rare", requests=1, failures=1, latency_ms=None))
    explain(result, seen, {"GET order": "/orders/7"})

    assert result.diagnosis.cause == "cpu" and "no lower rate" not in advice.next_step(result)


def test_with_no_profile_it_says_only_what_the_replies_show():
    one_route = judged(Profile()).diagnosis
    assert (one_route.cause, one_route.route, one_route.location) == ("unknown", "GET order", None)
    assert judged(Profile(), home_p99=900).diagnosis.route is None
    errors = judged(Profile(), p99=5, errors=[http_error("GET order", 500, 50)]).diagnosis
    assert (errors.cause, errors.route) == ("errors", "GET order")


def test_a_pass_has_costs_but_no_diagnosis_and_one_slow_request_is_no_warning():
    first = costs(ORDERS, 1, cpu=0.2, longest_step=0.2, total=0.2)
    result = judged(profile([QUICK, first, costs(ORDERS, 199, queries=2)]), p99=20)

    assert (result.verdict, result.diagnosis, result.warnings) == ("pass", None, [])
    assert [(route.cpu_ms, route.queries) for route in result.routes] == [(1, 0), (1.995, 1.99)]


def test_the_reports_give_the_cause_and_keep_a_functions_name_as_text(tmp_path):
    odd = Frame("src/<b>.py", 1, '"><script>|', "own")
    seen = profile([QUICK, costs(ORDERS, 200, outbound=0.9)], [sample(ORDERS, "outbound", 9, odd)])
    files = {kind: tmp_path / kind for kind in ("html", "markdown", "junit")}
    publish(judged(seen), config.load({kind: str(file) for kind, file in files.items()}))

    for kind, file in files.items():
        assert "waited 900 ms a request for another service" in file.read_text(), kind
        assert "<script>" not in file.read_text().replace("\\<", ""), kind
    page = files["html"].read_text()
    assert "Where each route's time goes" in page and "<div class=own" in page


def test_the_urls_of_one_route_share_a_bar():
    result = judged(profile([QUICK, costs(ORDERS, 200, outbound=0.9)]))
    result.routes += [structs.replace(result.routes[0], name=f"GET /?{n}") for n in range(3)]

    assert [bar.route for bar in inside.bars(result)] == ["GET / and 3 more", "GET order"]


def test_a_flame_graph_marks_the_users_frames_and_folds_a_librarys():
    server = Frame("gunicorn/arbiter.py", 1, "run", "library")
    layers = [FRAMEWORK, FRAMEWORK._replace(file="werkzeug/wsgi.py")] * 5
    deep = server, *layers, HANDLER, *layers, CHARGE, CLIENT, CLIENT._replace(function="connect")
    seen = profile([], [sample(ORDERS, "cpu", 3, *deep), sample(ORDERS, "cpu", 1, HANDLER)])

    assert [(b.depth, b.width, b.name, b.own) for b in flames.boxes(seen.of("cpu"))] == [
        (0, 1, ORDERS, False),
        (1, 1, "order", True),
        (2, 0.75, "charge", True),
        (3, 0.75, "httpx: send", False),
    ]


@pytest.mark.parametrize(
    ("name", "path", "expected"),
    [
        ("GET one", "/books/7", "GET /books/<int:id>"),
        ("GET /books/new?x=1", None, "GET /books/new"),
        ("POST one", "/books/7", None),
        ("GET file", "/files/a/b%20c", "GET /files/{rest:path}"),
        ("GET behind a prefix", "/api/books/7", "GET /books/<int:id>"),
        ("GET elsewhere", "/api/", None),
    ],
)
def test_a_route_of_the_load_is_matched_with_the_servers(name, path, expected):
    known = ["GET /", "GET /books/<int:id>", "GET /books/new", "GET /files/{rest:path}"]

    assert templates.match([name], {name: path}, known).get(name) == expected


def test_a_server_that_is_not_ours_is_judged_by_its_replies(headroom, server):
    run = headroom.quick(f"{server.url}/?delay=0.05", "--p99=20ms", "--metrics", server.url)

    assert (run.status, run.result["diagnosis"]["cause"]) == (1, "unknown")
    assert "no_profile" in run.warnings and "Why: the cause is unknown" in run.out


def test_a_metrics_port_that_is_closed_is_an_error_before_any_load(headroom, server):
    run = headroom.quick(server.url, "--metrics", f"http://me:hunter2@127.0.0.1:{free_port()}")

    assert (run.status, server.seen()["times"]) == (2, [])
    assert "--metrics: cannot read" in run.err and "hunter2" not in run.err
