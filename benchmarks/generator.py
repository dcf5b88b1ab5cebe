"""How fast the load generator is, how soon it starts, and whether it grows.

    uv run python -m benchmarks.generator [speed] [start] [memory]

The generator has one core and nginx, answering `return 200`, has another. Linux only.
"""

import argparse
import contextlib
import csv
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean, median

import psutil

ROOT = Path(__file__).parent.parent
LOCUSTFILE = ROOT / "{{cookiecutter.project_slug}}/_parts/always/loadtest/locustfile.py"
VEGETA = ROOT / ".tools/bin/vegeta"
ROUNDS = 3
# The machine's speed drifts, so each contender's rate follows it, in many short turns.
TURNS, SETTLING_TURNS = 24, 6
STOCK_USERS = 20
# vegeta's best on one core. With no limit it starts workers until it sends next to nothing.
VEGETA_WORKERS = 50
P99, MAX_ERRORS = 0.25, 0.001
NGINX = """
daemon off; master_process off; pid nginx.pid;
events {{ worker_connections 8192; }}
http {{
    access_log off; keepalive_requests 100000000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen 127.0.0.1:{port}; return 200 "hello"; }}
}}
"""


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        *_, self.server_cpu, self.generator_cpu = sorted(os.sched_getaffinity(0))
        shutil.copy(LOCUSTFILE, folder)

    def _start(self, cpu: int, *command: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            ["taskset", "-c", str(cpu), *command],
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    @contextlib.contextmanager
    def nginx(self) -> Iterator[str]:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        (self.folder / "nginx.conf").write_text(NGINX.format(port=port))
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        options = ["-p", str(self.folder), "-c", "nginx.conf", "-e", "stderr"]
        with self._start(self.server_cpu, program, *options) as process:
            try:
                yield f"http://127.0.0.1:{port}"
            finally:
                process.terminate()

    def stock(self, url: str, seconds: int) -> subprocess.Popen[bytes]:
        options = f"--headless -u {STOCK_USERS} -r 1000 -t {seconds} -H {url} --csv stock"
        return self._start(self.generator_cpu, sys.executable, "-m", "locust", *options.split())

    def ours(
        self, url: str, rate: float, seconds: int, plain: bool = False
    ) -> subprocess.Popen[bytes]:
        (self.folder / "ours.json").unlink(missing_ok=True)
        options = (
            f"check {url} {'' if plain else '-f locustfile.py'} --rate {rate:.0f} "
            "--arrivals even "
            f"--duration {seconds}s --warmup 1s --timeout 1s --json ours.json"
        )
        return self._start(self.generator_cpu, sys.executable, "-m", "headroom", *options.split())

    def stock_rate(self, url: str) -> float:
        self.stock(url, 3).wait()
        with (self.folder / "stock_stats.csv").open() as file:
            return float(list(csv.DictReader(file))[-1]["Requests/s"])

    def holds(self, url: str, rate: float, plain: bool = False) -> bool:
        self.ours(url, rate, 2, plain).wait()
        return bool(json.loads((self.folder / "ours.json").read_text())["verdict"] == "pass")

    def vegeta_holds(self, url: str, rate: float) -> bool:
        """The same timetable and limits, with latency counted from when a request was due."""
        rate = round(rate)
        (self.folder / "targets").write_text(f"GET {url}/\n")
        options = (
            f"attack -targets targets -rate {rate} -duration 3s -timeout 1s "
            f"-max-workers {VEGETA_WORKERS} -output vegeta.bin"
        )
        self._start(self.generator_cpu, str(VEGETA), *options.split()).wait()
        lines = subprocess.check_output(
            [VEGETA, "encode", "-to", "csv", "vegeta.bin"], cwd=self.folder, text=True
        )
        replies = [(int(r[8]), int(r[0]), int(r[2]), r[1]) for r in csv.reader(lines.splitlines())]
        began = min(sent for _, sent, _, _ in replies)
        judged = [reply for reply in replies if reply[0] >= rate]
        failed = sum(status != "200" for *_, status in judged)
        late = sum((sent + took - began) / 1e9 - n / rate > P99 for n, sent, took, _ in judged)
        # It stops at the end of its time. What was due just before that might have been on time.
        late += max(3 * rate - len(replies) - round(P99 * rate), 0)
        return late <= 0.01 * 2 * rate and failed <= MAX_ERRORS * 2 * rate


class Staircase:
    """Goes up after a pass and down after a failure, to the rate that passes half the time."""

    def __init__(self, holds: Callable[[float], bool], rate: float) -> None:
        self._holds, self._rate = holds, rate
        self.tried: list[float] = []

    def take_turn(self) -> None:
        stride = 1.3 if len(self.tried) < SETTLING_TURNS else 1.1
        self.tried.append(self._rate)
        self._rate *= stride if self._holds(self._rate) else 1 / stride


def speed(bench: Bench) -> bool:
    if not VEGETA.exists():
        sys.exit(f"{VEGETA} is missing; `make bench-generator` builds it, with Go")
    with bench.nginx() as url:
        first = bench.stock_rate(url)
        file = Staircase(lambda rate: bench.holds(url, rate), 2 * first)
        plain = Staircase(lambda rate: bench.holds(url, rate, plain=True), 5 * first)
        vegeta = Staircase(lambda rate: bench.vegeta_holds(url, rate), 5 * first)
        stock = []
        for _ in range(TURNS):
            stock.append(bench.stock_rate(url))
            for contender in (file, plain, vegeta):
                contender.take_turn()
    return _compare("locustfile", file.tried, "stock FastHttpUser flat out", stock, 2) & _compare(
        "plain URL", plain.tried, "vegeta", vegeta.tried, 1
    )


def _compare(name: str, ours: list[float], peer: str, theirs: list[float], least: float) -> bool:
    our_rate, their_rate = (geometric_mean(rates[SETTLING_TURNS:]) for rates in (ours, theirs))
    ratio = our_rate / their_rate
    figures = f"{our_rate:,.0f}/s, {ratio:.2f} times the {their_rate:,.0f}/s of {peer}"
    return _judge(name, figures, f"{least} or more", ratio >= least)


def start(bench: Bench) -> bool:
    ours, stock = [], []
    for _ in range(ROUNDS):
        ours.append(_time_to_first_request(bench, stock=False))
        stock.append(_time_to_first_request(bench, stock=True))
    figures = f"{median(ours):.2f} s, {median(ours) / median(stock):.2f} times stock Locust's"
    return _judge("start", figures, "under 2 s", median(ours) < 2)


def _time_to_first_request(bench: Bench, stock: bool) -> float:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        began = time.monotonic()
        with bench.stock(url, 1) if stock else bench.ours(url, 100, 1) as process:
            while True:
                with listener.accept()[0] as connection:
                    if connection.recv(1):  # headroom's first connection is a silent probe
                        break
            took = time.monotonic() - began
            process.terminate()
    return took


def memory(bench: Bench) -> bool:
    with bench.nginx() as url:
        short, long = (_peak_megabytes(bench.ours(url, 1000, seconds)) for seconds in (9, 90))
    figures = f"{short:.1f} MB for 9 s, {long:.1f} MB for 90 s: {long / short:.3f} times"
    return _judge("memory", figures, "at most 1.02 times", long / short <= 1.02)


def _peak_megabytes(process: subprocess.Popen[bytes]) -> float:
    peak, command = 0, psutil.Process(process.pid)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(p.memory_info().rss for p in [command, *command.children()]))
        time.sleep(0.2)
    if process.returncode not in (0, 3):
        sys.exit(f"headroom exited with status {process.returncode}")
    return peak / 1e6


def _judge(name: str, figures: str, target: str, met: bool) -> bool:
    print(f"{name}: {figures}; target {target}: {'met' if met else 'MISSED'}", flush=True)
    return met


def main() -> None:
    parts = {part.__name__: part for part in (speed, start, memory)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART")
    chosen = parser.parse_args().parts or list(parts)
    if not set(chosen) <= set(parts):
        parser.error(f"the parts are {', '.join(parts)}")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("this needs two CPUs")
    with tempfile.TemporaryDirectory() as folder:
        met = [parts[name](Bench(Path(folder))) for name in chosen]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
