"""How many planted faults get the right cause, route and function."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatch
from itertools import groupby

import psycopg

from benchmarks.compare import judge
from benchmarks.database import seeded_database
from benchmarks.diagnosis.faults import EVENTS, FAULTS, SETTINGS, load, slow_service
from benchmarks.stacks import Service, generate, once_idle, ours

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
        settings |= SETTINGS | {"DOWNSTREAM": downstream}
        yield replace(service, app=f"apps.{framework}_planted:app"), settings


def measure(framework: str, pattern: str, command: str, verbose: bool) -> list[bool]:
    faults = [f for f in FAULTS if framework in f.frameworks and fnmatch(f.name, pattern)]
    faults.sort(key=lambda fault: str(fault.settings))
    right = wrong = 0
    with planted(framework) as (service, settings):
        for more, group in groupby(faults, lambda fault: fault.settings):
            with ours(service, settings | more) as stack:
                for fault in group:
                    url, metrics = once_idle(stack).url, str(stack.metrics_url)
                    result = load(fault, url, metrics, *COMMANDS[command], command=command)
                    found = result["diagnosis"] or {"cause": "unknown", "message": "none was given"}
                    is_right = bool(result["diagnosis"]) and fault.is_named_by(found)
                    is_wrong = not is_right and found["cause"] != "unknown"
                    right, wrong = right + is_right, wrong + is_wrong
                    mark = "right" if is_right else "WRONG" if is_wrong else "unknown"
                    print(f"  {mark:8}{fault.name}: {found['message']}", flush=True)
                    if verbose or not is_right:
                        print(result["printed"])
    return [
        judge(f"{right} of {len(faults)} named (at least 90%)", right >= 0.9 * len(faults)),
        judge(f"{wrong} wrong answers (none)", not wrong),
    ]
