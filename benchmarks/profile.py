"""Where the CPU time of a request goes, as a table. py-spy needs root or ptrace rights."""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import psycopg

from benchmarks.compare import option_parser
from benchmarks.database import ROUTES, seeded_database
from benchmarks.stacks import FRAMEWORKS, LOAD_CORE, Service, Stack, generate, ours, pinned
from benchmarks.wrk import HELLO, WAIT, Workload, run_wrk

SECONDS = 6
OWNERS = {
    "framework": "flask|werkzeug|spectree|fastapi|starlette|opentelemetry",
    "app, pydantic": "src/shop|apps|pydantic",
    "SQLAlchemy": "sqlalchemy",
    "psycopg": "psycopg",
    "our runtime": "headroom_runtime(?!/worker/(base|asgi/server))",
    "server, loop": "gunicorn|gevent|uvicorn|uvicorn_worker|uvloop",
}
COLUMNS = ["nginx", "serve", "kernel", *OWNERS, "PostgreSQL"]


def owner(stack: str) -> str:
    """Of the innermost frame that has one, so C code and the standard library go to the caller."""
    for frame in reversed(stack.split(";")):
        for name, folders in OWNERS.items():
            if re.search(f"/({folders})/", frame):
                return name
    return "server, loop"


def cpu_microseconds(stack: Stack, postmaster: psutil.Process | None) -> Counter[str]:
    used: Counter[str] = Counter()
    for process in stack.processes():
        name = "workers" if "gunicorn" in process.cmdline() else "serve"
        used["nginx" if process.name() == "nginx" else name] += round(
            1e6 * process.cpu_times().user
        )
        used["kernel"] += round(1e6 * process.cpu_times().system)
    for process in postmaster.children() if postmaster else ():
        with suppress(psutil.NoSuchProcess):
            used["PostgreSQL"] += round(1e6 * sum(process.cpu_times()[:2]))
    return used


def postmaster_of(url: str) -> psutil.Process:
    with psycopg.connect(url) as connection:
        return psutil.Process(psutil.Process(connection.info.backend_pid).ppid())


def profile(
    service: Service,
    stack: Stack,
    workloads: Sequence[Workload],
    postmaster: psutil.Process | None = None,
) -> None:
    worker = [p for p in stack.processes() if "gunicorn" in p.cmdline()][-1]
    samples = service.root / "samples"
    spy: list[str | Path] = [Path(sys.executable).with_name("py-spy"), "record", "--format=raw"]
    spy += ["--full-filenames", "--nonblocking", "--gil", "--rate=250", f"--duration={SECONDS}"]
    spy += [f"--pid={worker.pid}", "-o", samples]
    run_wrk(stack.url, workloads[0], 1)
    for workload in workloads:
        before = cpu_microseconds(stack, postmaster)
        with subprocess.Popen(pinned(LOAD_CORE, *spy), stdout=subprocess.DEVNULL):
            replies = run_wrk(stack.url, workload, SECONDS).replies
        used = cpu_microseconds(stack, postmaster) - before
        shares: Counter[str] = Counter()
        for line in samples.read_text().splitlines():
            frames, _, count = line.rpartition(" ")
            shares[owner(frames)] += int(count)
        in_workers = used.pop("workers")
        used.update({name: in_workers * shares[name] // shares.total() for name in shares})
        cells = [f"{used[name] / replies:.0f}" if used[name] else "" for name in COLUMNS]
        row(workload.name, service.framework, *cells, f"{used.total() / replies:,.0f}")


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    frameworks = option_parser(__doc__).parse_args().frameworks or FRAMEWORKS
    row("µs a request", "", *COLUMNS, "in all")
    row(*["---"] * (len(COLUMNS) + 3))
    for framework in frameworks:
        with generate(framework) as service, ours(service) as stack:
            profile(service, stack, [HELLO, WAIT])
        with (
            generate(framework, database="postgres") as service,
            seeded_database(service) as settings,
            ours(replace(service, app=""), settings) as stack,
        ):
            profile(service, stack, ROUTES, postmaster_of(settings["DATABASE_URL"]))


if __name__ == "__main__":
    main()
