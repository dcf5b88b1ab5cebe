"""Whether three runs of `make find` on one new service agree, with every default.

`example` is the service as it is generated. `work` sends only a route that costs 2 ms of CPU, so
that its capacity changes less with the speed of the machine.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.stacks import FRAMEWORKS, generate

RUNS = 3
ROUTE = """

@{router}.get("/work")
{kind} work() -> dict[str, str]:
    until = time.thread_time() + 0.002
    while time.thread_time() < until:
        pass
    return {{}}
"""
LOCUSTFILE = """
from locust import FastHttpUser

class Visitor(FastHttpUser):
    tasks = [lambda user: user.client.get("/work")]
"""


def add_work(root: Path, framework: str) -> None:
    (file,) = root.glob("src/*/routes/example.py")
    names = {"router": "routes", "kind": "def" if framework == "flask" else "async def"}
    file.write_text(file.read_text() + "\nimport time\n" + ROUTE.format(**names))
    (root / "loadtest/locustfile.py").write_text(LOCUSTFILE)


def find(root: Path) -> tuple[Any, float]:
    environ = {k: v for k, v in os.environ.items() if k not in ("VIRTUAL_ENV", "MAKEFLAGS")}
    subprocess.run(["make", "-s", "install-loadtest"], cwd=root, env=environ, check=True)
    (saved := root / "find.json").unlink(missing_ok=True)
    began = time.monotonic()
    command = ["make", "find", f"ARGS=--json {saved.name}"]
    done = subprocess.run(command, cwd=root, env=environ, capture_output=True, text=True)
    if not saved.exists():
        sys.exit(done.stderr)
    return json.loads(saved.read_text()), time.monotonic() - began


def measure(framework: str, traffic: str) -> bool:
    capacities: list[float] = []
    met = True
    with generate(framework) as service:
        if traffic == "work":
            add_work(service.root, framework)
        for _ in range(RUNS):
            result, took = find(service.root)
            capacities.append(result["capacity"])
            met &= (result["verdict"], result["limited_by"]) == ("pass", "server") and took < 300
            steps = " ".join(f"{s['offered_rate']:g}:{s['verdict']}" for s in result["steps"])
            # The machine's speed at the time, which the capacity follows.
            cost = sum((route["cpu_ms"] or 0) * route["requests"] for route in result["routes"])
            print(
                f"  {result['capacity']:,.0f}/s at {cost / result['requests']:.3f} ms of CPU, "
                f"{result['verdict']}, limited by "
                f"{result['limited_by']}, in {took:.0f} s ({steps})",
                flush=True,
            )
    spread = max(capacities) / max(min(capacities), 1) - 1
    met &= spread <= 0.1
    target = "within 10%, limited by the server, in five minutes each"
    print(f"{framework}, {traffic}: {spread:.0%} apart; {target}: {'met' if met else 'MISSED'}")
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--framework", choices=FRAMEWORKS, action="append")
    parser.add_argument("--traffic", choices=("example", "work"), action="append")
    options = parser.parse_args()
    met = [
        measure(framework, traffic)
        for traffic in options.traffic or ("example", "work")
        for framework in options.framework or FRAMEWORKS
    ]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
