"""How often `make compare` catches a change, and how often it fails code that did not change.

The changes are made at once, each in a route of its own, and each must be found in its route.
"""

import json
import os
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.compare import judge
from benchmarks.stacks import generate
from headroom.analysis.comparison.judge import WORKERS

ROUTES = """
import asyncio, random, signal, time
from sqlalchemy import text
from shop.db import transaction

kept = []

@routes.get("/work")
{define} work() -> dict[str, int]:
    return {{"sum": sum(n * n for n in range({terms}))}}

@routes.get("/query")
{define} query() -> dict[str, int]:
    {a}with transaction() as session:
        for statement in ["SELECT 1", "SELECT 2", "SELECT 3"][:{queries}]:
            {wait}session.execute(text(statement))
    return {{}}

@routes.get("/report")
{define} report() -> dict[str, int]:
    {a}with transaction() as session:
        {wait}session.execute(text("SELECT pg_sleep({query_time})"))
    return {{}}

@routes.get("/driver")
{define} driver() -> dict[str, int]:
    if {blocks}:
        signal.sigtimedwait([], 0.003)
    return {{}}

@routes.get("/tail")
{define} tail() -> dict[str, int]:
    if random.random() < {slow_share}:
        {sleep}(1)
    return {{}}

@routes.get("/page")
{define} page() -> dict[str, str]:
    kept.append(b"x" * {leak})
    return {{"text": "x" * {size}}}
"""
TASKS = """
for path in ("/work", "/query", "/report", "/driver", "/tail", "/page"):
    Reader.tasks += [lambda user, path=path: user.client.get(path)] * 3
"""
# Each has its value before the change, and after it.
VALUES = {
    # The rest of that request costs about a fifth as much as the sum, so it all grows by a quarter.
    "terms": (30_000, 39_000),
    "queries": (2, 3),
    "query_time": (0.009, 0.014),  # with the round trips, that is 45% more
    "blocks": (False, True),
    "slow_share": (0, 0.3),
    "size": (200, 12_000),
    "leak": (0, 30_000),
}
BEFORE, AFTER = ({name: pair[side] for name, pair in VALUES.items()} for side in (0, 1))
CHANGES = {
    "GET /work": "cpu_ms",
    "GET /query": "queries",
    "GET /report": "query_ms",
    "GET /driver": "blocked_ms",
    "GET /tail": "p95_ms",
    "GET /page": "reply_bytes",
    WORKERS: "leak_bytes",
}


def _compare(root: Path, verbose: bool) -> Any:
    environ = {k: v for k, v in os.environ.items() if k not in ("VIRTUAL_ENV", "MAKEFLAGS")}
    (saved := root.parent / "compare.json").unlink(missing_ok=True)
    began = time.monotonic()
    command = ["make", "compare", "BASE=HEAD", f"ARGS=--json {saved}"]
    done = subprocess.run(command, cwd=root, env=environ, capture_output=True, text=True)
    if not saved.exists():
        raise ChildProcessError(done.stderr)
    result = json.loads(saved.read_text())
    changes = {change["route"]: change for change in result["changes"]}
    was, now = changes["GET /work"]["figures"]["cpu_ms"]
    worse = {route: change["worse"] for route, change in changes.items() if change["worse"]}
    took = f"{time.monotonic() - began:.0f} s, {result['duration_s']:g} turns"
    print(f"  {result['verdict']} in {took}; /work {now / was - 1:+.0%}; {worse}", flush=True)
    if verbose or result["verdict"] == "inconclusive":
        print(done.stdout)
    return result


def count(framework: str, runs: int, verbose: bool) -> Counter[str]:
    """Compares the changes so many times, and unchanged code as often."""
    words = {"define": "def", "a": "", "wait": "", "sleep": "time.sleep"}
    if framework == "fastapi":
        words = {
            "define": "async def",
            "a": "async ",
            "wait": "await ",
            "sleep": "await asyncio.sleep",
        }
    counts = Counter(changed=runs, unchanged=runs)
    with generate(framework, database="postgres") as service:
        root = service.root
        routes, locustfile = root / "src/shop/routes/example.py", root / "loadtest/locustfile.py"
        original = routes.read_text()
        locustfile.write_text(locustfile.read_text() + TASKS)
        routes.write_text(original + ROUTES.format(**words, **BEFORE))
        git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.test"]
        for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Base"]):
            subprocess.run([*git, *command], cwd=root, check=True)
        for _ in range(runs):
            routes.write_text(original + ROUTES.format(**words, **BEFORE))
            counts[_compare(root, verbose)["verdict"]] += 1
            routes.write_text(original + ROUTES.format(**words, **AFTER))
            result = _compare(root, verbose)
            worse = {change["route"]: change["worse"] for change in result["changes"]}
            doubts = str([c for c in result["checks"] if c["verdict"] == "inconclusive"])
            for route, figure in CHANGES.items():
                counts[route] += figure in worse[route]
                counts["in silence"] += not worse[route] and route not in doubts
    return counts


def verdicts(counts: Counter[str]) -> list[bool]:
    runs, unchanged, alarms = counts["changed"], counts["unchanged"], counts["fail"]
    met = [
        judge(f"{route}, {figure}: {counts[route]} of {runs} (90%)", counts[route] >= 0.9 * runs)
        for route, figure in CHANGES.items()
    ]
    met.append(judge(f"{counts['in silence']} passed in silence (none)", not counts["in silence"]))
    claim = f"unchanged code failed {alarms} of {unchanged} (at most 5%)"
    return [
        *met,
        judge(f"{claim}, and was undecided in {counts['inconclusive']}", alarms <= unchanged / 20),
    ]
