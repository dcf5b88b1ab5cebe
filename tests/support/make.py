"""Serve a generated project through its Makefile, on its local PostgreSQL."""

import re
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

from benchmarks.stacks import free_port
from tests.support.projects import ENVIRON
from tests.support.serving import wait_for


def is_running_in(output):
    return Path(unquote(re.search(r"Local PostgreSQL: .*host=(\S+)", output)[1])).exists()


@contextmanager
def serving(project, target, stop=subprocess.Popen.terminate):
    port, log = free_port(), project / "make.log"
    environ = ENVIRON | {"PORT": str(port), "WEB_CONCURRENCY": "1"}
    with log.open("w") as file:
        make = subprocess.Popen(
            ["make", target], cwd=project, env=environ, stdout=file, stderr=file, process_group=0
        )
    try:
        wait_for(lambda: '"serving ' in log.read_text() or make.poll() is not None, 90)
        yield port
    finally:
        with suppress(ProcessLookupError):
            stop(make)
        make.wait(60)
    assert '"stopped"' in log.read_text() and "stopping at once" not in log.read_text()
    assert not is_running_in(log.read_text())
