"""One Locust process: a master, a worker, or both in one."""

import locust  # noqa: F401  (first, so that everything after it sees the patched modules)

# isort: split
import contextlib
import gc
import logging
import socket
import sys
from collections.abc import Iterator
from typing import Any

import gevent
from gevent.lock import Semaphore
from locust import runners
from locust.env import Environment
from locust.exception import RPCError

from headroom.engine import stats, stderr
from headroom.engine.lifecycle import Lifecycle
from headroom.engine.master import Master
from headroom.engine.pacing.listener import Listener
from headroom.engine.users import locustfile
from headroom.engine.worker import TO_MASTER, Worker
from headroom.errors import CannotRun
from headroom.wire import messages
from headroom.wire.messages import Boot, Failed, Heartbeat, Listening, Message

_HEARTBEAT = messages.encode(Heartbeat())


class Channel:
    """The line to the command."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._reader = self._socket.makefile("rb")
        self._writing = Semaphore()

    def __iter__(self) -> Iterator[bytes]:
        with contextlib.suppress(OSError):
            while line := self._reader.readline():
                if line != _HEARTBEAT:
                    yield line

    def send(self, line: bytes) -> None:
        with self._writing, contextlib.suppress(OSError):
            self._socket.sendall(line)


def create_runner(environment: Environment, boot: Boot) -> Any:
    # The command notices a silent worker itself. Locust would stop talking to one that is busy.
    runners.HEARTBEAT_LIVENESS = sys.maxsize
    host, port = boot.master
    if boot.role == "local":
        return environment.create_local_runner()
    try:
        if boot.role == "master":
            return environment.create_master_runner(host, port)
        return environment.create_worker_runner(host, port)
    except (RPCError, SystemExit):
        raise CannotRun(
            f"cannot listen on {host}:{port}; give --listen an address of this machine "
            "and a free port"
        ) from None
    except ConnectionError:
        raise CannotRun(f"no master answered at {host}:{port}; check its --listen") from None


def serve(channel: Channel, boot: Boot) -> None:
    def send(message: Message) -> None:
        line = messages.encode(message)
        if boot.role == "worker":
            runner.send_message(TO_MASTER, {"line": line})
        else:
            channel.send(line)

    lifecycle = Lifecycle(send)
    listener = Listener(lifecycle.note_failure)
    environment = locustfile.load(boot)
    runner = create_runner(environment, boot)
    stats.bound(environment.stats, listener.on_logged_error)
    master = Master(environment, lifecycle, channel.send) if boot.role == "master" else None
    lifecycle.init(environment)
    # Collections then skip Locust's own objects, which would cost tens of milliseconds each time.
    gc.freeze()
    gc.set_threshold(20_000)  # and come rarely, since each walks every user in the pool
    role = master or Worker(environment, boot, lifecycle, listener)
    if master:
        send(Listening(runner.server.port))

    def relay() -> None:
        for line in channel:
            try:
                role.obey(line)
            except CannotRun as error:
                send(Failed(str(error)))

    # Either the command hangs up, or a worker leaves its master.
    gevent.wait([gevent.spawn(relay), gevent.spawn(runner.greenlet.join)], count=1)
    role.stop()
    lifecycle.end()


def main() -> None:
    stderr.mask()
    # Whole lines, or those of several processes would be mixed under PYTHONUNBUFFERED.
    sys.stdout.reconfigure(line_buffering=True, write_through=False)  # type: ignore[union-attr]
    logging.basicConfig(level=logging.WARNING, format="%(name)s: %(message)s")
    channel = Channel(int(sys.argv[1]))
    boot = messages.decode(line) if (line := next(iter(channel), None)) else None
    if isinstance(boot, Boot):
        try:
            serve(channel, boot)
        except CannotRun as error:
            channel.send(messages.encode(Failed(str(error))))


if __name__ == "__main__":
    main()
