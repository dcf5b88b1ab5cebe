"""Run a command beside a server that it needs, such as Redis or a stub, and then stop that."""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from headroom_runtime.errors import ConfigError
from headroom_runtime.serve.startup.preflight import is_listening
from headroom_runtime.tooling.programs import exit_on_errors, run

START_TIME, STOP_TIME, LOOK_EVERY = 120, 10, 0.05


@contextmanager
def started(command: str, port: int) -> Iterator[None]:
    if is_listening("127.0.0.1", port):
        print(f"Using what already listens on port {port}, in place of: {command}", file=sys.stderr)
        yield
        return
    # In a session of its own, since Ctrl-C is for the service, which must drain first.
    server = subprocess.Popen(
        command, shell=True, stdin=subprocess.DEVNULL, stdout=sys.stderr, start_new_session=True
    )
    try:
        deadline = time.monotonic() + START_TIME
        while not is_listening("127.0.0.1", port):
            if (status := server.poll()) is not None:
                raise ConfigError(f"`{command}` exited with {status} before it opened port {port}")
            if time.monotonic() > deadline:
                raise ConfigError(f"`{command}` did not open port {port} in {START_TIME} s")
            time.sleep(LOOK_EVERY)
        yield
    finally:
        _stop(server)


def _stop(server: subprocess.Popen[bytes]) -> None:
    """Its whole group, as the shell may end before what it started."""
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for zombies
        os.killpg(server.pid, signal.SIGTERM)
        for _ in range(round(STOP_TIME / LOOK_EVERY)):
            time.sleep(LOOK_EVERY)
            server.poll()
            os.killpg(server.pid, 0)
        os.killpg(server.pid, signal.SIGKILL)


def main() -> int:
    parser = argparse.ArgumentParser(prog="beside", description=__doc__)
    parser.add_argument("port", type=int, help="on 127.0.0.1; the server is up once this is open")
    parser.add_argument("server", help="a shell command that stays in the foreground")
    parser.add_argument("program")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not 0 < options.port < 2**16:
        parser.error(f"{options.port} is not a port")
    with exit_on_errors(), started(options.server, options.port):
        return run([options.program, *options.arguments], {})


if __name__ == "__main__":
    sys.exit(main())
