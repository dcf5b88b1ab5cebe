"""Do 1, 2 and 4 replicas scale, does a predicted count hold, and does a deploy lose nothing?

    make bench-scale [ARGS="--output FOLDER efficiency prediction rollout"]

It follows docs/drills.md on the test cluster: a generated Flask service with a route that costs
5 ms of CPU, in pods limited to 250m, loaded from a pod through its Service.
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.stacks import ROOT, write_project
from headroom.report.html import charts
from headroom.result import read

ROUTE = """

@routes.get("/work")
def work() -> dict[str, str]:
    until = time.thread_time() + 0.005
    while time.thread_time() < until:
        pass
    return {}
"""
LOCUSTFILE = """
from locust import FastHttpUser

class Visitor(FastHttpUser):
    tasks = [lambda user: user.client.get("/work")]
"""
CPU = {"cpu": "250m"}
VALUES = {"replicaCount": 1, "resources": {"requests": CPU, "limits": CPU}}
# The node has two CPUs to request, and the replicas need most of them.
LOAD = "--yes --pod-cpu 100m --rate 30 --p99 1s --warmup 2s"
TARGET = 75


class Bench:
    def __init__(self, project: Path, output: Path, duration: str) -> None:
        self.project, self.output, self.duration = project, output, duration
        self.context, self.namespace = os.environ["TEST_CONTEXT"], f"bench-{secrets.token_hex(3)}"

    def make(self, *words: str, before: tuple[str, ...] = (), check: bool = True) -> None:
        where = [f"CONTEXT={self.context}", f"NAMESPACE={self.namespace}"]
        command = [*before, "make", "-s", *words, *where, "IMAGE=localhost/shop", "TAG=bench"]
        environ = os.environ | {"VIRTUAL_ENV": "", "MAKEFLAGS": "", "ARGS": ""}
        subprocess.run(command, cwd=self.project, env=environ, check=check)

    def drill(self, name: str, flags: str, kind: str = "scale") -> Any:
        saved = self.output / f"{name}.json"
        saved.unlink(missing_ok=True)
        reports = f"--json '{saved}' --html '{saved.with_suffix('.html')}'"
        arguments = f"ARGS={LOAD} --duration {self.duration} {flags} {reports}"
        self.make("drill", f"DRILL={kind}", arguments, check=False)
        if not saved.exists():
            sys.exit("the drill could not run")
        return json.loads(saved.read_text())


@contextmanager
def deployed(output: Path, duration: str) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as folder:
        project = write_project(folder, framework="flask")
        with (project / "src/shop/routes/example.py").open("a") as routes:
            routes.write(ROUTE)
        (project / "loadtest/locustfile.py").write_text(LOCUSTFILE)
        (project / "small.json").write_text(json.dumps(VALUES))
        bench = Bench(project, output, duration)
        images, scripts = ("localhost/shop:bench", "localhost/shop-load:bench"), ROOT / "scripts"
        if kind := os.environ.get("KIND_CLUSTER"):
            bench.make("image", "load-image")
            subprocess.run(["kind", "load", "docker-image", "--name", kind, *images], check=True)
        else:
            bench.make("image", "load-image", before=(f"{scripts}/cluster/docker.sh", "online"))
            subprocess.run([f"{scripts}/cluster/cluster.sh", "load", *images], check=True)
        try:
            bench.make("deploy", "VALUES=small.json")
            yield bench
        finally:
            remove = ["delete", "namespace", bench.namespace, "--wait=false"]
            subprocess.run(["kubectl", f"--context={bench.context}", *remove])


def draw(saved: Path) -> None:
    """The report's first chart as a file of its own, for docs/images/scale.svg."""
    chart = next(charts.draw(read(saved)))
    legend = "".join(
        f'<text x="{100 + 120 * index}" y="290" fill="{line.colour}">{line.name}</text>'
        for index, line in enumerate(chart.lines)
    )
    saved.with_suffix(".svg").write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" width="480" height="300" font-size="14" '
        'font-family="sans-serif"><style>path.line { stroke-width: 2px !important }</style>'
        f'<rect width="480" height="300" fill="white"/><svg height="270">{chart.svg}</svg>'
        f"{legend}</svg>\n"
    )


def efficiency(bench: Bench) -> tuple[str, bool]:
    result = bench.drill("efficiency", "--replicas 1,2,4 --min-efficiency 85%")
    points = result["drill"]["points"]
    if result["distribution"]:
        draw(bench.output / "efficiency.json")
    offs = [abs(share * p["replicas"] - 1) for p in points for share in p["shares"].values()]
    worst = min((point["efficiency"] or 0 for point in points), default=0)
    return (
        f"at least {worst:.0%} of linear (target 85%); "
        f"shares at most {max(offs, default=1):.0%} off even (target 30%)",
        result["verdict"] == "pass" and max(offs, default=1) <= 0.3,
    )


def prediction(bench: Bench) -> tuple[str, bool]:
    result = bench.drill("prediction", f"--replicas 1,2 --target {TARGET} --verify")
    count = (result["sizing"] or {}).get("replicas")
    return (
        f"{count} replicas for {TARGET}/s, from 1 and 2; the check at that count: "
        + (result["verdict"] if result["offered_rate"] == TARGET else "not run"),
        result["verdict"] == "pass",
    )


def rollout(bench: Bench) -> tuple[str, bool]:
    """On two pods, with the values that the sizing wrote."""
    flags = "--replicas 1,2 --precision 10% --min-efficiency 1% --target 10 --values sized.yaml"
    rate = round(0.65 * bench.drill("sizing", flags)["drill"]["points"][-1]["capacity"])
    bench.make("deploy", "VALUES=small.json", "ARGS=--values sized.yaml")
    runs = [bench.drill(f"rollout-{n}", f"--rate {rate}", "rollout") for n in range(3)]
    lost, sent = (sum(run[key] for run in runs) for key in ("failures", "requests"))
    return f"{lost} of {sent} lost in three rolling updates at {rate}/s", sent > 0 == lost


def main() -> None:
    parts = {part.__name__: part for part in (efficiency, prediction, rollout)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--output", type=Path, help="keep the reports in this folder")
    parser.add_argument("--duration", default="10s", help="of each step")
    options = parser.parse_args()
    if not set(options.parts) <= set(parts):
        parser.error(f"the parts are {', '.join(parts)}")
    if "TEST_CONTEXT" not in os.environ:
        parser.error("this needs the test cluster: run make bench-scale")
    with (
        tempfile.TemporaryDirectory() as scratch,
        deployed((options.output or Path(scratch)).absolute(), options.duration) as bench,
    ):
        outcomes = {name: parts[name](bench) for name in options.parts or parts}
    for name, (figures, met) in outcomes.items():
        print(f"{name}: {figures}: {'met' if met else 'MISSED'}")
    sys.exit(0 if all(met for _, met in outcomes.values()) else 1)


if __name__ == "__main__":
    main()
