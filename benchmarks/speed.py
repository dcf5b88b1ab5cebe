"""The generated stack beside the textbook one. Exits 1 if a target is missed."""

import sys
from functools import partial

from benchmarks import (
    database,
    downstream,
    extras,
    granian,
    pythons,
    reconnect,
    release,
    signals,
    threads,
    traces,
)
from benchmarks.compare import compare, judge, option_parser
from benchmarks.stacks import FRAMEWORKS, generate, ours, textbook
from benchmarks.wrk import HELLO, WAIT

LEAST_SPEEDUP = {"flask": {HELLO: 1.7, WAIT: 1.5}, "fastapi": {HELLO: 2.2, WAIT: 1.8}}


def measure(framework: str, runs: int, seconds: int) -> list[bool]:
    with generate(framework) as service:
        stacks = {"textbook": partial(textbook, service), "ours": partial(ours, service)}
        got = compare(stacks, [HELLO, WAIT], runs, seconds)
    met = []
    for workload, least in LEAST_SPEEDUP[framework].items():
        ratio = got[workload, "ours"].rate / got[workload, "textbook"].rate
        claim = f"{workload.name}: {ratio:.2f} times the req/s (at least {least})"
        met.append(judge(claim, ratio >= least))
    mine, theirs = got[HELLO, "ours"], got[HELLO, "textbook"]
    p99, memory = mine.p99_ms / theirs.p99_ms, mine.idle_mb / theirs.idle_mb
    errors = mine.errors + got[WAIT, "ours"].errors
    sizes = f"{mine.idle_mb:.0f} against {theirs.idle_mb:.0f} MiB"
    return [
        *met,
        judge(f"small reply: {p99:.2f} times the p99 (at most 1)", p99 <= 1),
        judge(f"idle: {memory:.2f} times the memory, {sizes} (at most 1.5)", memory <= 1.5),
        judge(f"{errors} errors or replies later than 5 s (none)", errors == 0),
    ]


def main() -> int:
    suites = {
        "http": measure,
        "granian": granian.measure,
        "python": pythons.measure,
        "threads": threads.measure,
        "release": release.measure,
        "database": database.measure,
        "extras": extras.measure,
        "signals": signals.measure,
        "traces": traces.measure,
        "downstream": downstream.measure,
        "reconnect": reconnect.measure,
    }
    parser = option_parser(__doc__)
    parser.add_argument("--only", choices=suites)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=6, help="of each run")
    options = parser.parse_args()
    met = []
    for suite in [options.only] if options.only else suites:
        for framework in options.frameworks or FRAMEWORKS:
            print(f"{framework}, {suite}")
            met += suites[suite](framework, options.runs, options.seconds)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
