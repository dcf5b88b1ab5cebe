"""How long seeding takes as the rows grow, in how much memory, and how soon a cached copy is up."""

import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.compare import judge
from benchmarks.stacks import generate

SIZES = 1_000_000, 10_000_000
TABLES = 2  # of the example
MOST_SECONDS, MOST_RATIO, MOST_FROM_CACHE = 30, 12, 5
SAME_MEMORY = 1.25  # times


def _memory(trial: psutil.Process, folder: Path) -> float:
    """In MiB, of the seeding and its server, which is not its child."""
    total = 0
    for process in psutil.process_iter(["cwd"]):
        if process == trial or (process.info["cwd"] or "").startswith(str(folder)):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return float(total / 2**20)


def _until_ready(root: Path, rows: int) -> tuple[float, float]:
    """The seconds until the service's database is up, and the most memory meanwhile."""
    (copies := Path("/var/tmp", root.parent.name)).mkdir(mode=0o755)
    environ = os.environ | {"HEADROOM_ROWS": str(rows // TABLES), "TMPDIR": str(copies)}
    command = [".venv/bin/python", "-m", "headroom_runtime", "trial", "true"]
    log, began, memory = root / "seeding.log", time.monotonic(), 0.0
    with log.open("w") as file, psutil.Popen(command, cwd=root, env=environ, stderr=file) as trial:
        while "Starting the service" not in log.read_text():
            if trial.poll() is not None:
                raise ChildProcessError(log.read_text())
            memory = max(memory, _memory(trial, copies))
            time.sleep(0.2)
        seconds = time.monotonic() - began
    copies.rmdir()
    return seconds, memory


def measure(runs: int) -> list[bool]:
    figures: dict[int, list[tuple[float, float, float]]] = {rows: [] for rows in SIZES}
    with generate("flask", database="postgres") as service:
        for rows in SIZES * runs:
            shutil.rmtree(service.root / ".postgres", ignore_errors=True)
            subprocess.run(["sync"])
            seconds, memory = _until_ready(service.root, rows)
            again, _ = _until_ready(service.root, rows)
            figures[rows].append((seconds, memory, again))
            line = f"{seconds:.1f} s in {memory:.0f} MiB, and {again:.1f} s from the cache"
            print(f"  {rows:,} rows: {line}", flush=True)
    small, large = ([median(each) for each in zip(*figures[rows], strict=True)] for rows in SIZES)
    longer, larger = large[0] / small[0], large[1] / small[1]
    cached = f"from the cache, {small[2]:.1f} s and {large[2]:.1f} s ({MOST_FROM_CACHE} s)"
    return [
        judge(f"a million rows take {small[0]:.1f} s ({MOST_SECONDS} s)", small[0] < MOST_SECONDS),
        judge(f"ten million take {longer:.1f} times as long ({MOST_RATIO})", longer <= MOST_RATIO),
        judge(f"and {larger:.2f} times the memory ({SAME_MEMORY})", larger <= SAME_MEMORY),
        judge(cached, max(small[2], large[2]) < MOST_FROM_CACHE),
    ]
