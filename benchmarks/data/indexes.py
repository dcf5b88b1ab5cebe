"""Whether the diagnosis names each planted statement, and proves the right index or none."""

import re

from benchmarks.compare import judge
from benchmarks.data import desk
from benchmarks.stacks import generate

ROWS, COMMENTS = 200_000, 600_000
LEAST_RIGHT = 7 / 8


def measure(framework: str, only: str, target: str, verbose: bool) -> list[bool]:
    cases = {name: case for name, case in desk.CASES.items() if re.search(only, name)}
    right = useless = 0
    with generate(framework, database="postgres") as service:
        root = service.root
        desk.add_migration(root, 2, desk.SCHEMA)
        (root / "loadtest/data.toml").write_text(f"rows = {ROWS}\n[tables]\ncomments = {COMMENTS}")
        for name, case in cases.items():
            desk.add_route(root, framework, name, case.sql)
        for name, case in cases.items():
            desk.aim_at(root, name, ROWS)
            flags = "--rate 300 --duration 10s" if target == "capacity" else ""
            result, output, seconds = desk.make(root, target, "APP_CPUS=1", flags=flags)
            found = result["diagnosis"] or {}
            index = found.get("index")
            is_named = (
                f"GET /{name}/" in (found.get("route") or "") and case.table in found["message"]
            )
            is_named &= f" in {name}" in (found.get("location") or "")
            is_right = is_named and (
                re.search(case.index, index or "") if case.index else not index
            )
            right, useless = right + bool(is_right), useless + bool(index and not case.index)
            print(f"  {'right' if is_right else 'WRONG'}  {name}, in {seconds:.0f} s", flush=True)
            lines = output if verbose or not is_right else output[output.rindex("Why: ") :]
            print(lines, flush=True)
    return [
        judge(f"{right} of {len(cases)} are right (7 in 8)", right >= len(cases) * LEAST_RIGHT),
        judge(f"{useless} indexes were offered where none helps (none)", not useless),
    ]
