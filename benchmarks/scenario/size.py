"""The time and the memory of `headroom scenario --writes`, as the description grows."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

from benchmarks.compare import judge
from benchmarks.stacks import LOAD_CORE, ROOT, Stack, free_port, once_idle, pinned, running

SIZES = (200, 600, 2000, 6000)
WORDS = "Text that explains a field at the length that large descriptions do. " * 3


def resource(number: int) -> dict[str, Any]:
    """Five operations."""

    def body() -> dict[str, Any]:
        fields = {f"field{n}": {"type": "string", "description": WORDS} for n in range(17)}
        schema = {"type": "object", "required": ["field0", "field1"], "properties": fields}
        return {"requestBody": {"content": {"application/json": {"schema": schema}}}}

    parameter = {"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}
    item = {"parameters": [parameter], "get": {}, "put": body(), "delete": {}}
    return {f"/r{number}things": {"get": {}, "post": body()}, f"/r{number}things/{{id}}": item}


def seconds_for(operations: int) -> float:
    paths = {path: item for n in range(operations // 5) for path, item in resource(n).items()}
    port = free_port()
    server = [sys.executable, "-m", "uvicorn", "benchmarks.scenario.store:app", f"--port={port}"]
    with (
        tempfile.TemporaryDirectory() as folder,
        running(ROOT, [*server, "--lifespan=off", "--no-access-log"], {}) as process,
    ):
        url = once_idle(Stack(f"http://127.0.0.1:{port}", [process])).url
        file = Path(folder, "api.yaml")
        file.write_text(yaml.dump({"openapi": "3.0.3", "paths": paths}, Dumper=yaml.CSafeDumper))
        headroom = Path(sys.executable).with_name("headroom")
        command = pinned(LOAD_CORE, headroom, "scenario", url, "--writes", "--openapi", file)
        began = time.monotonic()
        scenario = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)
        said = scenario.stdout.read() if scenario.stdout else ""
        memory = os.wait4(scenario.pid, 0)[2].ru_maxrss / 1024
        took, size = time.monotonic() - began, file.stat().st_size / 1e6
    if "It covers 100%" not in said:
        sys.exit(said)
    print(f"{operations:,} operations, {size:.1f} MB: {took:.1f} s, {memory:.0f} MiB", flush=True)
    return took


def measure() -> list[bool]:
    took = {operations: seconds_for(operations) for operations in SIZES}
    growth = took[6000] / took[600] / 10
    return [
        judge("6,000 operations in under a minute", took[6000] < 60),
        judge(f"each of them takes {growth:.2f} times as long as each of 600", growth < 1.25),
    ]
