"""The search, against simulated servers whose capacity is known. SEEDS=1000 runs many more."""

import os
from random import Random

import pytest

from headroom import cli
from headroom.analysis import verdict
from headroom.analysis.capacity import evidence, search
from headroom.result import Check, Diagnosis, Server, Step
from tests.loadtest.analysis.simulation import Limiter, OneCostlyRoute, Queue, find

SEEDS = range(int(os.environ.get("SEEDS", 12)))
SERVERS = {
    "queue": lambda capacity, chance: Queue(capacity),
    "uneven": lambda capacity, chance: Queue(capacity, noise=chance),
    "shedding": lambda capacity, chance: Queue(capacity, shed_after=chance.uniform(0.1, 2)),
    "limiter": lambda capacity, chance: Limiter(capacity, capacity * chance.uniform(0.2, 5)),
    "one-pause": lambda capacity, chance: Queue(capacity, pauses=[(chance.uniform(0, 70), 0.4)]),
    "cold-start": lambda capacity, chance: Queue(capacity, cold_for=3),
}


def assert_is_right(result, truth):
    assert (result.verdict, result.limited_by) == ("pass", "server")
    assert 0.9 * truth <= result.capacity <= truth
    assert evidence.tries(result.steps, result.capacity, "pass") >= 2
    assert result.steps[-1].offered_rate == result.capacity


@pytest.mark.parametrize("kind", SERVERS)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_answer_is_never_above_the_truth_and_at_most_ten_per_cent_below(kind, seed):
    chance = Random(f"{kind}/{seed}")
    truth = 50 * 100 ** chance.random()
    step = {"duration": f"{chance.choice([4, 4, 5, 8])}s", "warmup": f"{chance.choice([0, 1, 3])}s"}
    guess = chance.choice([None, None, round(truth * chance.uniform(0.7, 1.2))])
    result, _ = find(SERVERS[kind](truth, chance), guess, **step)

    assert_is_right(result, truth)


@pytest.mark.parametrize(
    "server", [Queue(400), Queue(1000), Queue(1500), Queue(299), Limiter(100, 300)], ids=str
)
def test_round_capacities_that_a_step_can_land_on(server):
    assert_is_right(find(server)[0], server.capacity)


@pytest.mark.parametrize(("truth", "every"), [(15, 3), (31, 5), (60, 10), (100, 20), (900, 10)])
def test_cheap_routes_that_are_still_served_do_not_hide_how_far_off_a_costly_one_is(truth, every):
    server = OneCostlyRoute(truth, every)
    result, _ = find(server, rate="200", duration="20s", warmup="3s", p99="250ms")

    assert_is_right(result, truth)


def test_both_ends_of_the_bracket_are_tried_twice():
    result, _ = find(Queue(700))

    assert evidence.tries(result.steps, result.bracket[1], "fail") == 2
    assert "failed twice" in result.checks[0].message


def test_a_pause_that_was_forgiven_is_mentioned():
    result, _ = find(Queue(1000, pauses=[(6, 0.4)]))

    assert_is_right(result, 1000)
    assert [w.message[:17] for w in result.warnings if w.code == "failed_once"] == [
        "300/s failed once"
    ]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("every", [2, 3, 7])
def test_pauses_that_recur_lower_the_answer_or_leave_it_open(seed, every):
    chance = Random(seed)
    truth, first = 50 * 100 ** chance.random(), chance.uniform(0, every)
    pauses = [(first + n * every, 0.4) for n in range(600 // every)]
    result, _ = find(Queue(truth, pauses=pauses))

    assert result.verdict != "pass" or result.capacity < 0.9 * truth


def test_a_server_that_gets_slower_during_the_search_is_inconclusive():
    class Fading(Queue):
        def serve(self, now, count):
            self.capacity = 1000 if now < 30 else 600
            return super().serve(now, count)

    result, _ = find(Fading(1000), target="3000")

    assert (result.verdict, result.reasons[0].code) == ("inconclusive", "unsteady")
    assert (result.sizing, result.warnings[-1].code) == (None, "not_sized")


def test_a_short_step_that_passed_far_above_the_answer_leaves_it_open():
    class Crowded(Queue):
        def serve(self, now, count):
            self.capacity = 1000 if now < 8 else 66
            return super().serve(now, count)

    result, _ = find(Crowded(1000), rate="120", target="2000", **cli._STEP)

    assert (result.verdict, result.reasons[0].code, result.sizing) == (
        "inconclusive",
        "unsteady",
        None,
    )


@pytest.mark.parametrize(
    ("cause", "target", "expected"),
    [
        ("starved", 2000, ("inconclusive", ["busy_machine"], False)),
        ("downstream", 2000, ("fail", ["out_of_reach"], False)),
        ("downstream", 200, ("pass", [], True)),
        ("own_pool", 2000, ("pass", [], True)),
    ],
)
def test_a_fleet_is_sized_only_if_the_limit_is_the_replicas_own(
    monkeypatch, cause, target, expected
):
    def explain(run, *_):
        run.routes[0].server_ms = {"outbound": run.latency_ms.mean}
        if run.verdict == "fail":
            run.diagnosis, run.server = Diagnosis(cause, None, None, "", ""), Server(1, [], [], [])

    monkeypatch.setattr("headroom.commands.check.explain", explain)
    result, _ = find(Queue(700), target=str(target))

    assert (result.verdict, [r.code for r in result.reasons], bool(result.sizing)) == expected


def test_no_step_begins_until_the_last_ones_backlog_has_drained(monkeypatch):
    put_off, met = 0, []

    def explain(run, *_):
        nonlocal put_off
        if run.offered_rate > 10:  # a step, and not the trickle between two
            met.append(put_off)
        put_off = 300 if run.offered_rate > 400 else max(put_off - 100, 0)
        run.server = Server(1, [], [], [], put_off=put_off)
        if put_off == 300:
            verdict.conclude(run, [Check("backlog", "", "fail", "work piles up")])

    monkeypatch.setattr("headroom.commands.check.explain", explain)
    result, _ = find(Queue(5000))

    assert_is_right(result, 400)
    assert set(met) == {0}


@pytest.mark.parametrize("step", [cli._STEP, {"duration": "20s", "warmup": "3s"}])
@pytest.mark.parametrize("kind", SERVERS)
def test_with_its_defaults_or_a_new_services_it_ends_within_five_minutes(kind, step):
    for truth in (50, 4000):
        result, took = find(SERVERS[kind](truth, Random(1)), **step)

        assert_is_right(result, truth)
        assert took < 285


def on_verdicts(verdict_at, highest=1e6):
    """Steps that give no hint of the capacity."""
    steps = []
    while rate := search.next_rate(steps, 100, 1, highest):
        figures = {"requests": 1, "failures": 0, "latency_ms": None, "achieved_rate": rate}
        steps.append(Step(offered_rate=rate, verdict=verdict_at(rate), reasons=[], **figures))
    return steps


@pytest.mark.parametrize("seed", SEEDS)
def test_verdicts_alone_are_enough(seed):
    truth = 2 * 35_000 ** Random(seed).random()
    found = search.bracket(on_verdicts(lambda rate: "pass" if rate <= truth else "fail"))

    assert 0.9 * truth <= found.low <= truth < found.high
    assert found.passes == 2


@pytest.mark.parametrize("seed", SEEDS)
def test_on_an_erratic_server_it_ends_below_all_failures_but_two(seed):
    chance = Random(seed)
    highest = chance.uniform(1, 5000)
    steps = on_verdicts(lambda _: chance.choice(["pass", "fail", "inconclusive"]), highest)

    assert all(step.offered_rate <= highest for step in steps)
    low = search.bracket(steps).low
    assert sum(step.verdict == "fail" and step.offered_rate <= low for step in steps) <= 2


@pytest.mark.parametrize(
    ("above_500", "above_800", "highest", "limit"),
    [
        ("pass", "pass", 1234, "max_rate"),
        ("inconclusive", "inconclusive", 1e6, "generator"),
        ("fail", "inconclusive", 1e6, "server"),
    ],
)
def test_the_search_names_what_set_the_limit(above_500, above_800, highest, limit):
    steps = on_verdicts(
        lambda r: "pass" if r < 500 else above_500 if r < 800 else above_800, highest
    )

    assert search.limited_by(steps, highest) == limit
