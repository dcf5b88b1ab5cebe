"""How many planted faults get the right cause, route and function, and advice that works."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import psycopg

from benchmarks.compare import judge
from benchmarks.database import seeded_database
from benchmarks.diagnosis.faults import EVENTS, FAULTS, SETTINGS, Fault
from benchmarks.diagnosis.surroundings import database_relay, slow_service, troubled
from benchmarks.stacks import LOAD_CORE, Service, generate, ours, pinned

COMMANDS = {
    "check": ["--warmup=2s", "--duration=6s"],
    "find": ["--warmup=1s", "--duration=5s", "--precision=20%", "--target=1000"],
}


@contextmanager
def planted(framework: str) -> Iterator[tuple[Service, dict[str, str]]]:
    with (
        generate(framework, database="postgres") as service,
        seeded_database(service) as settings,
        slow_service() as downstream,
    ):
        with psycopg.connect(settings["DATABASE_URL"]) as connection:
            connection.execute(EVENTS)
        settings |= SETTINGS | {
            "DOWNSTREAM": downstream,
            "DRAIN_DELAY": "0",
            "GRACEFUL_TIMEOUT": "1s",
        }
        yield replace(service, app=f"apps.{framework}_planted:app"), settings


def load(fault: Fault, url: str, metrics: str, *flags: str, command: str = "check") -> Any:
    """The result, with what was printed under "printed"."""
    with tempfile.TemporaryDirectory() as folder:
        words = [str(Path(sys.executable).with_name("headroom")), command, url, "--json=out.json"]
        words += [f"--metrics={metrics}", "-f", str(Path(__file__).with_name("locustfile.py"))]
        words += [f"--rate={fault.rate}", *flags, *fault.flags]
        environ = os.environ | {"FAULT": f"/{fault.route}/{{id}}"}
        done = subprocess.run(
            pinned(LOAD_CORE, *words), cwd=folder, env=environ, capture_output=True, text=True
        )
        if not (saved := Path(folder, "out.json")).exists():
            raise ChildProcessError(done.stderr)
        return json.loads(saved.read_text()) | {"printed": done.stdout}


def _run(fault: Fault, service: Service, settings: dict[str, str], command: str) -> Any:
    """Each gets a new service, as a fault may leave tasks or memory behind."""
    with ours(service, settings) as stack, troubled(fault.around):
        return load(fault, stack.url, str(stack.metrics_url), *COMMANDS[command], command=command)


def measure(framework: str, pattern: str, command: str, verbose: bool) -> list[bool]:
    faults = [f for f in FAULTS if framework in f.frameworks and re.search(pattern, f.name)]
    marks: Counter[str] = Counter()
    with planted(framework) as (service, usual), database_relay(usual["DATABASE_URL"]) as distant:
        for fault in faults:
            settings = usual | fault.settings
            if framework != "flask":
                settings.pop("WORKER_MODEL", None)
            with_fault = settings | (
                {"DATABASE_URL": distant} if fault.around == "distance" else {}
            )
            result = _run(fault, service, with_fault, command)
            found = result["diagnosis"] or {"cause": "unknown", "message": "none was given"}
            is_right = bool(result["diagnosis"]) and fault.is_named_by(found)
            mark = "right" if is_right else "unknown" if found["cause"] == "unknown" else "WRONG"
            print(f"  {mark:8}{fault.name}: {found['message']}", flush=True)
            if verbose or not is_right:
                print(result["printed"])
            after = _run(replace(fault, around=""), service, settings | fault.fixed_by, "check")
            marks.update([mark, after["verdict"]])
            if after["verdict"] != "pass":
                print(f"  with its advice followed, it does NOT pass:\n{after['printed']}")
    count = len(faults)
    return [
        judge(f"{marks['right']} of {count} named (at least 90%)", marks["right"] >= 0.9 * count),
        judge(f"{marks['WRONG']} wrong answers (none)", not marks["WRONG"]),
        judge(f"{marks['pass']} of {count} pass after the advice (all)", marks["pass"] == count),
    ]
