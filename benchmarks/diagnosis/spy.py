"""Our shares of the CPU beside py-spy's, on the same worker at the same time."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

from benchmarks.compare import judge
from benchmarks.diagnosis.causes import load, planted
from benchmarks.diagnosis.faults import Fault
from benchmarks.stacks import LOAD_CORE, ours, pinned

SECONDS = 20
FUNCTIONS = ("render_invoice", "check_signature")
LOAD = Fault("both", "cpu", 45, "cpu", None, ["-HX-Signed: 1", "--p99=5s"])
MOST_POINTS = 5


def measure(framework: str) -> list[bool]:
    with (
        planted(framework) as (service, settings),
        ours(service, settings | {"WEB_CONCURRENCY": "1"}) as stack,
    ):
        worker = [p for p in stack.processes() if "gunicorn" in p.cmdline()][-1]
        samples = service.root / "samples"
        spy: list[str | Path] = [Path(sys.executable).with_name("py-spy"), "record", "--format=raw"]
        spy += ["--nonblocking", "--rate=200", f"--duration={SECONDS}", f"--pid={worker.pid}"]
        flags = stack.url, str(stack.metrics_url), "--warmup=0"
        load(LOAD, *flags, "--duration=2s")
        with subprocess.Popen(pinned(LOAD_CORE, *spy, "-o", samples), stdout=subprocess.DEVNULL):
            result = load(LOAD, *flags, f"--duration={SECONDS}s")
        theirs: Counter[str] = Counter()
        for line in samples.read_text().splitlines():
            frames, _, count = line.rpartition(" ")
            if count.isdigit():  # a stack that changed while it was read can break a line
                theirs.update({name: int(count) for name in ("", *FUNCTIONS) if name in frames})
    met = []
    for name in FUNCTIONS:
        mine = sum(box[2] for box in result["server"]["working"] if box[3] == name)
        spied = theirs[name] / theirs[""]
        claim = f"{name}: {mine:.1%} of the CPU, and {spied:.1%} by py-spy"
        met.append(
            judge(f"{claim} (within {MOST_POINTS} points)", abs(mine - spied) * 100 <= MOST_POINTS)
        )
    return met
