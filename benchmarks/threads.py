"""WORKER_MODEL=threads, beside stock gthread with as many threads, and beside our gevent."""

from functools import partial

from benchmarks.compare import Turns, judge
from benchmarks.stacks import THREADS, generate, ours, textbook
from benchmarks.wrk import HELLO

LEAST_SPEEDUP = 1.3


def measure(framework: str, runs: int, seconds: int) -> list[bool]:
    if framework != "flask":
        return []
    with generate(framework) as service:
        stacks = {
            "gthread": partial(textbook, service, threads=THREADS),
            "threads": partial(ours, service, {"WORKER_MODEL": "threads"}),
            "gevent": partial(ours, service),
        }
        turns = Turns.take(stacks, [HELLO], runs, seconds)
    print(
        f"  {HELLO.name}: {turns.ratio(HELLO, 'threads', 'gevent')} times the req/s of our gevent"
    )
    ratio = turns.ratio(HELLO, "threads", "gthread")
    claim = f"{HELLO.name}: {ratio} times the req/s of stock gthread (at least {LEAST_SPEEDUP})"
    return [
        judge(claim, ratio.median >= LEAST_SPEEDUP),
        judge(f"{turns.errors()} errors (none)", not turns.errors()),
    ]
