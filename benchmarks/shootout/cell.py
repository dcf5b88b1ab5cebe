"""Measure one workload on a server that is running."""

import resource
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException

import psutil

from benchmarks.shootout.results import Record
from benchmarks.stacks import Stack
from benchmarks.wrk import Workload, run_wrk

NORMAL_REPLY_SECONDS = 0.1
LONGEST_RECOVERY = 10


def measure(stack: Stack, load: Workload, seconds: int, time_recovery: bool) -> Record:
    processes, cpu, wrk_cpu = stack.processes(), stack.cpu_seconds(), _cpu_of_children()
    start = time.monotonic()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_wrk, stack.url, load, seconds)
        time.sleep(seconds * 0.8)
        memory = stack.memory_mb()
        result = running.result()
    cpu = stack.cpu_seconds() - cpu
    record: Record = {
        "rate": round(result.rate, 1),
        "mb": round(memory, 1),
        "wrk_busy": round((_cpu_of_children() - wrk_cpu) / (time.monotonic() - start), 2),
    }
    if result.replies:  # otherwise wrk's latencies are zeros, or those of refusals
        record["p50_ms"], record["p99_ms"] = round(result.p50_ms, 2), round(result.p99_ms, 2)
        record["cpu_us"] = round(cpu / result.replies * 1e6, 1)
    if time_recovery:
        record["recovery_s"] = _recovery_seconds(stack.url, load)
    faults = result.faults | {"unanswered": result.unanswered, "died": sum(map(_died, processes))}
    return record | {"faults": {kind: count for kind, count in faults.items() if count}}


def _recovery_seconds(url: str, load: Workload) -> float | None:
    """Until the first of five right and prompt replies in a row."""
    start = time.monotonic()
    while (waited := time.monotonic() - start) < LONGEST_RECOVERY:
        if all(_answers_normally(url, load) for _ in range(5)):
            return round(waited, 2)
        time.sleep(0.02)
    return None


def _answers_normally(url: str, load: Workload) -> bool:
    with (
        suppress(OSError, HTTPException),
        urllib.request.urlopen(url + load.path, timeout=NORMAL_REPLY_SECONDS) as reply,
    ):
        return load.expect.encode() in reply.read()
    return False


def _died(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
