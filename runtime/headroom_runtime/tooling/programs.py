"""Run another program, and end this one with the right status."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from headroom_runtime.errors import ConfigError


def run(command: list[str], environ: Mapping[str, str]) -> int:
    """Passes signals on, and outlives the command, so that its caller can clean up."""
    child = subprocess.Popen(command, env={**os.environ, **environ})
    before = {signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN)}  # the child gets it too
    for number in (signal.SIGTERM, signal.SIGHUP):
        before[number] = signal.signal(number, lambda number, _: child.send_signal(number))
    status = child.wait()
    for number, handler in before.items():
        signal.signal(number, handler)
    return status if status >= 0 else 128 - status


@contextmanager
def exit_on_errors(prefix: str = "") -> Iterator[None]:
    """A signal unwinds the block, as Ctrl-C does."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    except (ConfigError, OSError) as error:
        print(f"{prefix}{error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
