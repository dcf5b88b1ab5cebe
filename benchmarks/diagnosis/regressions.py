"""How often `make compare` catches a change, and how often it fails code that did not change.

Three changes are made at once, each in a route of its own, and each must be found in its route.
"""

import json
import os
import subprocess
import time
from collections import Counter
from pathlib import Path

from benchmarks.compare import judge
from benchmarks.stacks import generate

ROUTES = """
import signal
from sqlalchemy import text
from shop.db import transaction

@routes.get("/work")
{define} work() -> dict[str, int]:
    return {{"sum": sum(n * n for n in range({terms}))}}

@routes.get("/query")
{define} query() -> dict[str, int]:
    {a}with transaction() as session:
        for statement in ["SELECT 1", "SELECT 2", "SELECT 3"][:{queries}]:
            {wait}session.execute(text(statement))
    return {{}}

@routes.get("/driver")
{define} driver() -> dict[str, int]:
    if {blocks}:
        signal.sigtimedwait([], 0.003)
    return {{}}
"""
TASKS = """
for path in ("/work", "/query", "/driver"):
    Reader.tasks += [lambda user, path=path: user.client.get(path)] * 3
"""
BEFORE = {"terms": 12_000, "queries": 2, "blocks": False}
# The rest of that request costs about a fifth as much as the sum, so it all grows by a quarter.
AFTER = {"terms": 15_600, "queries": 3, "blocks": True}
CHANGES = {"GET /work": "cpu_ms", "GET /query": "queries", "GET /driver": "blocked_ms"}


def _compare(root: Path, verbose: bool) -> dict[str, dict[str, object]]:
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
    if verbose:
        print(done.stdout)
    return changes


def count(framework: str, runs: int, verbose: bool) -> Counter[str]:
    """Compares the changes so many times, and unchanged code twice as often."""
    words = {"define": "def", "a": "", "wait": ""}
    if framework == "fastapi":
        words = {"define": "async def", "a": "async ", "wait": "await "}
    counts = Counter(changed=runs, unchanged=2 * runs)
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
            for _ in range(2):
                counts["false alarms"] += any(c["worse"] for c in _compare(root, verbose).values())
            routes.write_text(original + ROUTES.format(**words, **AFTER))
            changes = _compare(root, verbose)
            counts.update(r for r, figure in CHANGES.items() if figure in str(changes[r]["worse"]))
    return counts


def verdicts(counts: Counter[str]) -> list[bool]:
    runs, unchanged, alarms = counts["changed"], counts["unchanged"], counts["false alarms"]
    met = [
        judge(f"{route}, {figure}: {counts[route]} of {runs} (90%)", counts[route] >= 0.9 * runs)
        for route, figure in CHANGES.items()
    ]
    claim = f"unchanged code failed {alarms} of {unchanged} (at most 5%)"
    return [*met, judge(claim, alarms <= unchanged / 20)]
