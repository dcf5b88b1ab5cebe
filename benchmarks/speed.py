"""The generated stack beside the textbook one. Exits 1 if a target is missed."""

import sys
from functools import partial

from benchmarks import database
from benchmarks.compare import compare, judge, option_parser
from benchmarks.stacks import FRAMEWORKS, generate, ours, textbook
from benchmarks.wrk import Workload

HELLO = Workload("small reply", "/hello", 64)
WAIT = Workload("100 ms wait", "/wait", 2000)
LEAST_SPEEDUP = {"flask": 1.3, "fastapi": 1.5}


def measure(framework: str, runs: int, seconds: int) -> list[bool]:
    with generate(framework) as service:
        stacks = {"textbook": partial(textbook, service), "ours": partial(ours, service)}
        got = compare(stacks, [HELLO, WAIT], runs, seconds)
    hello, wait = (got[w, "ours"].rate / got[w, "textbook"].rate for w in (HELLO, WAIT))
    p99 = got[HELLO, "ours"].p99_ms / got[HELLO, "textbook"].p99_ms
    least, errors = LEAST_SPEEDUP[framework], got[WAIT, "ours"].errors + got[HELLO, "ours"].errors
    return [
        judge(f"small reply: {hello:.2f} times the req/s (at least {least})", hello >= least),
        judge(f"small reply: {p99:.2f} times the p99 (at most 1.5)", p99 <= 1.5),
        judge(f"100 ms wait: {wait:.2f} times the req/s (above 1)", wait > 1),
        judge(f"{errors} errors or replies later than 5 s (none)", errors == 0),
    ]


def main() -> int:
    suites = {"http": measure, "database": database.measure}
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
