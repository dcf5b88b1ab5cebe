"""Starts Locust processes, listens to them, and leaves none behind."""

import contextlib
import os
import selectors
import signal
import socket
import subprocess
import sys
import time

from headroom.errors import CannotRun
from headroom.wire import messages
from headroom.wire.messages import Message

_TIME_TO_EXIT = 5.0


class Process:
    """A Locust process. It ends when its channel closes, so it cannot outlive the command."""

    def __init__(self) -> None:
        self.channel, theirs = socket.socketpair()
        self.unread = b""
        self.has_spoken = False
        with theirs:
            self.popen = self._launch(theirs)

    def _launch(self, theirs: socket.socket) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "headroom.engine", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=sys.__stderr__,  # a locustfile's prints stay out of the report
            env={k: v for k, v in os.environ.items() if not k.startswith("LOCUST_")},
            start_new_session=True,  # Ctrl-C is for the command, which stops it in order
        )

    def loss(self, status: int) -> str | None:
        """How it was lost, unless it ended by a fault of its own."""
        return f"a load process was killed by signal {-status}" if status < 0 else None

    def send(self, message: Message) -> None:
        with contextlib.suppress(OSError):  # its death shows when the channel is read
            self.channel.sendall(messages.encode(message))


class Processes(contextlib.AbstractContextManager["Processes"]):
    def __init__(self) -> None:
        self._all: list[Process] = []
        self._selector = selectors.DefaultSelector()
        self.exit_statuses: list[int] = []
        self.losses: list[str] = []
        self.halts: list[str] = []  # each time that the locustfile asked to stop

    def __exit__(self, *_: object) -> None:
        deadline = time.monotonic() + _TIME_TO_EXIT
        for process in self._all:
            process.channel.close()
        for process in self._all:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.popen.wait(max(0, deadline - time.monotonic()))
            # The whole group, since a locustfile may have started processes too.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.popen.pid, signal.SIGKILL)
            process.popen.wait()
        self._selector.close()

    def start(self) -> Process:
        return self.adopt(Process())

    def adopt(self, process: Process) -> Process:
        self._all.append(process)
        self._selector.register(process.channel, selectors.EVENT_READ, process)
        return process

    def receive(self) -> list[Message]:
        """What arrives within a moment. Raises CannotRun if a process reports that it failed."""
        received = []
        for key, _ in self._selector.select(0.1):
            process: Process = key.data
            try:
                data = process.channel.recv(1 << 20)
            except ConnectionResetError:
                data = b""
            if not data:
                self._selector.unregister(process.channel)
                self.exit_statuses.append(status := process.popen.wait())
                self.losses += filter(None, [process.loss(status)])
            process.has_spoken |= bool(data)
            *lines, process.unread = (process.unread + data).split(b"\n")
            received += [messages.decode(line) for line in lines]
        for message in received:
            if isinstance(message, messages.Failed):
                raise CannotRun(message.message)
        self.halts += (each.message for each in received if isinstance(each, messages.Halted))
        return received
