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
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil

ROUNDS = 3
STOCK_USERS = 20
LOCUSTFILE = """
from locust import FastHttpUser, task

class Visitor(FastHttpUser):
    @task
    def visit(self):
        self.client.get("/")
"""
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
        (folder / "locustfile.py").write_text(LOCUSTFILE)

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

    def ours(self, url: str, rate: float, seconds: int) -> subprocess.Popen[bytes]:
        (self.folder / "ours.json").unlink(missing_ok=True)
        options = (
            f"check {url} -f locustfile.py --rate {rate:.0f} --duration {seconds}s --warmup 1s "
            "--timeout 1s --json ours.json"
        )
        return self._start(self.generator_cpu, sys.executable, "-m", "headroom", *options.split())

    def stock_rate(self, url: str) -> float:
        self.stock(url, 5).wait()
        with (self.folder / "stock_stats.csv").open() as file:
            return float(list(csv.DictReader(file))[-1]["Requests/s"])

    def holds(self, url: str, rate: float) -> bool:
        self.ours(url, rate, 4).wait()
        return bool(json.loads((self.folder / "ours.json").read_text())["verdict"] == "pass")


def speed(bench: Bench) -> bool:
    """The highest share of stock Locust's flat-out rate at which a check passes."""
    held, stock = [], []
    with bench.nginx() as url:
        for _ in range(ROUNDS):
            stock.append(bench.stock_rate(url))
            shares = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5)
            held.append(next((s for s in shares if bench.holds(url, s * stock[-1])), 0.0))
    rounds = ", ".join(
        f"{share:.0%} of {rate:,.0f}/s" for share, rate in zip(held, stock, strict=True)
    )
    return _judge(
        "speed", f"holds {median(held):.0%} of stock ({rounds})", "70%", median(held) >= 0.7
    )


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
