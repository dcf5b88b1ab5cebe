"""Where the CPU time of a database request goes, by package. py-spy needs root or ptrace rights."""

import re
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import psycopg

from benchmarks.compare import option_parser
from benchmarks.database import ROUTES, seeded_database
from benchmarks.stacks import FRAMEWORKS, LOAD_CORE, Service, Stack, generate, ours, pinned
from benchmarks.wrk import Workload, run_wrk

SECONDS = 6
OWNERS = {
    "SQLAlchemy": "sqlalchemy",
    "psycopg": "psycopg",
    "framework": "flask|werkzeug|spectree|fastapi|starlette",
    "app, pydantic": "src/shop|pydantic",
    "our pool": "headroom_runtime/postgres",
    "server, loop": "headroom_runtime|gunicorn|gevent|uvicorn|uvloop",
}


def owner(stack: str) -> str:
    """Of the innermost frame that has one, so C code and the standard library go to the caller."""
    for frame in reversed(stack.split(";")):
        for name, folders in OWNERS.items():
            if re.search(f"/({folders})/", frame):
                return name
    return "server, loop"


def cpu_microseconds(stack: Stack, postmaster: psutil.Process) -> Counter[str]:
    used: Counter[str] = Counter()
    for process in (*stack.processes(), *postmaster.children()):
        with suppress(psutil.NoSuchProcess):
            name = process.name() if process.name() in ("nginx", "postgres") else "python"
            used[name] += round(1e6 * (process.cpu_times().user + process.cpu_times().system))
    return used


def postmaster_of(url: str) -> psutil.Process:
    with psycopg.connect(url) as connection:
        return psutil.Process(psutil.Process(connection.info.backend_pid).ppid())


def profile(service: Service, stack: Stack, postmaster: psutil.Process, workload: Workload) -> str:
    worker = [p for p in stack.processes() if "gunicorn" in p.cmdline()][-1]
    samples = service.root / "samples"
    spy: list[str | Path] = [Path(sys.executable).with_name("py-spy"), "record", "--format=raw"]
    spy += ["--full-filenames", "--nonblocking", f"--duration={SECONDS}", f"--pid={worker.pid}"]
    before = cpu_microseconds(stack, postmaster)
    with subprocess.Popen(pinned(LOAD_CORE, *spy, "-o", samples), stdout=subprocess.DEVNULL):
        requests = run_wrk(stack.url, workload, SECONDS).rate * SECONDS
    used = cpu_microseconds(stack, postmaster) - before
    shares: Counter[str] = Counter()
    for line in samples.read_text().splitlines():
        frames, _, count = line.rpartition(" ")
        shares[owner(frames)] += int(count)
    parts = ", ".join(f"{name} {shares[name] / shares.total():.0%}" for name in OWNERS)
    costs = ", ".join(f"{name} {used[name] / requests:,.0f} us" for name in sorted(used))
    return f"{costs}; of python: {parts}"


def main() -> None:
    for framework in option_parser(__doc__).parse_args().frameworks or FRAMEWORKS:
        with (
            generate(framework, database="postgres") as service,
            seeded_database(service) as settings,
            ours(replace(service, app=""), settings | {"WEB_CONCURRENCY": "1"}) as stack,
        ):
            run_wrk(stack.url, ROUTES[0], 1)
            for workload in ROUTES:
                figures = profile(service, stack, postmaster_of(settings["DATABASE_URL"]), workload)
                print(f"{framework}, {workload.name}: {figures}")


if __name__ == "__main__":
    main()
