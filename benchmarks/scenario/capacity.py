"""The capacity of a service with a cache and a costly search, under each file and under its log."""

import json
import os
import random
import subprocess
from pathlib import Path

from benchmarks.agreement import find
from benchmarks.compare import judge
from benchmarks.stacks import generate

LINES, PRODUCTS, SEARCHES = 200_000, 100_000, 0.3
# They cost a fixed time of CPU, so that the capacity changes little with the machine's speed.
ROUTES = """
import functools, time
from flask import abort, request

def work(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass

@functools.lru_cache(200)
def found(text):
    work(0.008)

@functools.lru_cache(200)
def read(number):
    work(0.004)

@routes.get("/products")
def products():
    if text := request.args.get("q"):
        found(text)
    return [{"id": number} for number in range(1, 21)]

@routes.get("/products/<int:number>")
def product(number):
    read(number)
    return {"id": number} if 0 < number <= 100_000 else abort(404)
"""
REPLAY = """
import itertools, pathlib
from locust import FastHttpUser, task

targets = itertools.cycle(pathlib.Path("targets.txt").read_text().split())

class Visitor(FastHttpUser):
    @task
    def replay(self):
        self.client.get(target := next(targets), name="search" if "?" in target else "product")
"""


def targets() -> list[str]:
    """Products follow Zipf's law, and a search is seldom repeated."""
    draw, ranked = random.Random(0), range(1, PRODUCTS + 1)
    ids = draw.choices(draw.sample(ranked, PRODUCTS), [1 / rank for rank in ranked], k=LINES)
    return [
        f"/products?q=w{draw.randrange(10**5)}" if draw.random() < SEARCHES else f"/products/{each}"
        for each in ids
    ]


def nginx_line(target: str) -> str:
    return f'10.0.0.1 - - [01/Jan/2030:00:00:00 +0000] "GET {target} HTTP/1.1" 200 5 "-" "-"'


def our_line(target: str) -> str:
    """Of a production whose ids this service does not have."""
    path, _, query = target.replace("/products/", "/products/9000000").partition("?")
    fields = {"logger": "access", "method": "GET", "path": path, "query_names": query[:1]}
    return json.dumps(fields | {"status": 200})


def capacity(root: Path, name: str) -> float:
    result, took = find(root)
    print(f"{name}: {result['capacity']:,.0f}/s, {result['verdict']}, in {took:.0f} s", flush=True)
    (root / "loadtest/locustfile.py").unlink()
    return float(result["capacity"])


def measure() -> list[bool]:
    environ = {k: v for k, v in os.environ.items() if k not in ("VIRTUAL_ENV", "MAKEFLAGS")}
    sent, met = targets(), []
    with generate("flask") as service:
        root = service.root
        (file,) = root.glob("src/*/routes/example.py")
        file.write_text(file.read_text() + ROUTES)
        (root / "targets.txt").write_text("\n".join(sent))
        (root / "loadtest/locustfile.py").write_text(REPLAY)
        replayed = capacity(root, "the log, replayed")
        for name, line in {"nginx's log": nginx_line, "our log, other ids": our_line}.items():
            (root / "access.log").write_text("\n".join(map(line, sent)))
            command = ["make", "-s", "scenario", "ARGS=--traffic access.log"]
            subprocess.run(command, cwd=root, env=environ, check=True)
            ratio = capacity(root, name) / replayed
            met.append(judge(f"{ratio:.2f} times the replay's; within 20%", 0.8 <= ratio <= 1.2))
    return met
