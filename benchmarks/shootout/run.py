"""Go through a plan, saving each cell. What fails is recorded, and the run goes on."""

import os
import subprocess
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

from benchmarks.shootout.arena import Arena
from benchmarks.shootout.cell import measure
from benchmarks.shootout.entries import Generated
from benchmarks.shootout.plan import Choices, Heat
from benchmarks.shootout.results import Record, Results, reason
from benchmarks.shootout.workloads import FLOOD, JOBS, Job
from benchmarks.stacks import LOAD_CORE, ROOT, Stack, once_idle
from benchmarks.wrk import warm_up

# For the first estimate of the time left; it is then scaled by how the run goes.
START_SECONDS, CELL_OVERHEAD_SECONDS = 1.5, 0.3


def run(heats: Sequence[Heat], choices: Choices, results: Results, cache: Path) -> None:
    with Arena(cache) as arena:
        _prepare(arena, heats, results)
        heats = [h for h in heats if "failure" not in results.contenders[h.contender.name]]
        cores = os.sched_getaffinity(0)
        arena.callback(os.sched_setaffinity, 0, cores)
        os.sched_setaffinity(0, {LOAD_CORE})
        total, done, start = estimate(heats, choices), 0.0, time.monotonic()
        for number, heat in enumerate(heats, 1):
            pace = (time.monotonic() - start + 60) / (done + 60)
            print(
                f"[{number}/{len(heats)}, {(total - done) * pace / 60:.0f} min left]"
                f" round {heat.round}: {heat.contender.name}, {heat.group}",
                flush=True,
            )
            _run_heat(arena, heat, choices, results)
            done += estimate([heat], choices)


def unmeasured(heats: Sequence[Heat], results: Results) -> list[Heat]:
    """A cell that failed is tried again."""

    def left(heat: Heat) -> tuple[Job, ...]:
        return tuple(job for job in heat.jobs if "rate" not in results.cells.get(heat.key(job), {}))

    return [replace(heat, jobs=left(heat)) for heat in heats if left(heat)]


def estimate(heats: Sequence[Heat], choices: Choices) -> float:
    starts = sum(START_SECONDS + heat.contender.warm_up for heat in heats)
    jobs = [job for heat in heats for job in heat.jobs]
    return starts + sum(choices.seconds_of(job) + CELL_OVERHEAD_SECONDS for job in jobs)


def _prepare(arena: Arena, heats: Sequence[Heat], results: Results) -> None:
    git = ["git", "-C", str(ROOT), "describe", "--always", "--dirty"]
    revision = subprocess.run(git, capture_output=True, text=True).stdout.strip()
    for name, contender in sorted({h.contender.name: h.contender for h in heats}.items()):
        print(f"preparing {name}", flush=True)
        with_database = any(_needs_database(h) for h in heats if h.contender is contender)
        record: Record = {"contender": name, "date": str(date.today())}
        try:
            known = results.contenders.get(name, {}).get("versions", {})
            record["versions"] = known | arena.prepare(contender, with_database)
            record["versions"] |= arena.postgres_version() if with_database else {}
        except Exception as error:
            record["failure"] = reason(error)
            print(f"  not built: {record['failure']}", flush=True)
        results.add(record | ({"revision": revision} if isinstance(contender, Generated) else {}))


def _run_heat(arena: Arena, heat: Heat, choices: Choices, results: Results) -> None:
    jobs = list(heat.jobs)
    while jobs:  # again after a failure, or if the server is still busy with the last load
        try:
            with arena.start(heat.contender, heat.group, _needs_database(heat)) as stack:
                idle = {"idle_mb": round(stack.memory_mb(), 1)}
                _warm(stack, heat)
                while jobs:
                    job = jobs[0]
                    timed = job.name == FLOOD and isinstance(heat.contender, Generated)
                    record = measure(stack, job.load, choices.seconds_of(job), timed)
                    _save(results, heat, jobs.pop(0), record | idle)
                    if jobs and not _settles(stack):
                        break
        except Exception as error:
            if jobs:
                _save(results, heat, jobs.pop(0), {"failure": reason(error)})


def _warm(stack: Stack, heat: Heat) -> None:
    # The slow query is the one that makes a pool open all of its connections.
    loads = ["slow", "read"] if _needs_database(heat) else ["hello"]
    for name in loads:
        warm_up(stack.url, replace(JOBS[name].load, connections=20), heat.contender.warm_up)
    once_idle(stack)


def _settles(stack: Stack) -> bool:
    try:
        once_idle(stack, seconds=1.5)
    except OSError:
        return False
    return True


def _needs_database(heat: Heat) -> bool:
    return heat.jobs[0].suite == "database"


def _save(results: Results, heat: Heat, job: Job, record: Record) -> None:
    results.add({"cell": heat.key(job), **record})
    if "failure" in record:
        outcome = f"failed: {record['failure']}"
    else:
        faults = "".join(f", {count} {kind}" for kind, count in record["faults"].items())
        outcome = f"{record['rate']:,.0f} req/s, p99 {record.get('p99_ms', '-')} ms{faults}"
    print(f"  {job.name:12}{outcome}", flush=True)
