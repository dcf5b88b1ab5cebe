"""What a load pod runs: one Locust process, with standard input and output as its channel.

It ends when the command hangs up or falls silent, so no load outlives the person who asked for it.
"""

import contextlib
import os
import select
import socket
import sys
import tempfile
import threading
from pathlib import Path

from headroom.load.processes import Processes
from headroom.wire import messages
from headroom.wire.messages import Bundle, Failed, Heartbeat
from headroom.wire.text import PASSWORD

_STDIN = 0


def main(first_wait: float, lease: float) -> None:
    line = bytearray()
    while b"\n" not in line:
        if not (data := _read(first_wait)):
            return
        line += data
    first, _, rest = bytes(line).partition(b"\n")
    bundle = messages.decode(first)
    if not isinstance(bundle, Bundle) or bundle.edition != messages.edition():
        problem = "--image holds another version of headroom; build it again from loadtest/"
        _write(messages.encode(Failed(problem)))
        return
    os.environ[PASSWORD] = bundle.password or os.environ.get(PASSWORD, "")
    with tempfile.TemporaryDirectory() as folder, Processes() as processes:
        os.chdir(folder)
        for name, content in bundle.files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content)
        _write(messages.encode(Heartbeat()))
        channel = processes.start().channel
        channel.sendall(rest)
        threading.Thread(target=_pass_back, args=[channel], daemon=True).start()
        with contextlib.suppress(OSError):
            while data := _read(lease):
                channel.sendall(data)
            channel.shutdown(socket.SHUT_WR)


def _pass_back(channel: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := channel.recv(1 << 16):
            _write(data)
    os._exit(0)  # Locust has gone, and the command should learn that at once


def _read(patience: float) -> bytes:
    """Nothing, after a hang-up or a silence."""
    return os.read(_STDIN, 1 << 20) if select.select([_STDIN], [], [], patience)[0] else b""


def _write(data: bytes) -> None:
    with open(sys.stdout.fileno(), "wb", closefd=False) as output:
        output.write(data)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
