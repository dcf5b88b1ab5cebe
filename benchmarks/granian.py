"""Ours as shipped, beside Granian at its best behind an nginx that keeps connections alive."""

from dataclasses import replace
from functools import partial

from benchmarks.compare import Turns, judge
from benchmarks.shootout.arena import Arena
from benchmarks.shootout.contenders import CONTENDERS
from benchmarks.shootout.install import CACHE
from benchmarks.shootout.plan import PROXIED
from benchmarks.wrk import HELLO, WAIT, run_wrk, warm_up

# Granian's 512 threads would be the limit with more clients.
FEWER_WAITS = replace(WAIT, connections=1000)
RIVALS = {"flask": "granian", "fastapi": "fastapi-async-granian"}
LEAST = {"flask": {HELLO: 0.95, FEWER_WAITS: 1.2}, "fastapi": {HELLO: 0.8, FEWER_WAITS: 1.2}}


def measure(framework: str, runs: int, seconds: int) -> list[bool]:
    ours, rival, stacks = f"ours-{framework}", RIVALS[framework], {}
    with Arena(CACHE) as arena:
        for contender in (each for each in CONTENDERS if each.name in (ours, rival)):
            arena.prepare(contender, with_database=False)
            stacks[contender.name] = partial(arena.start, contender, PROXIED, False)
        turns = Turns.take(stacks, [HELLO], runs, seconds)
        # A start for each turn, as Granian does not always go idle after a thousand clients leave.
        for turn in range(2 * runs):
            for name in sorted(stacks, reverse=turn % 2 == 1):
                with stacks[name]() as stack:
                    warm_up(stack.url, HELLO, 0.5)
                    turns[FEWER_WAITS, name].append(run_wrk(stack.url, FEWER_WAITS, 4))
    met = []
    for workload, least in LEAST[framework].items():
        ratio = turns.ratio(workload, ours, rival)
        claim = f"{workload.name}: {ratio} times the req/s of Granian (at least {least})"
        met.append(judge(claim, ratio.median >= least))
    return [*met, judge(f"{turns.errors()} errors (none)", not turns.errors())]
