"""One Locust process. A master relays lines between the command and the workers."""

# mypy: disable-error-code="import-untyped"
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

from headroom import messages
from headroom.engine import locustfile
from headroom.engine.worker import TO_MASTER, TO_WORKER, Worker
from headroom.errors import CannotRun
from headroom.messages import Beat, Boot, Failed, Job, Listening

# A worker whose master has vanished stops loading the server after this long.
runners.MASTER_HEARTBEAT_TIMEOUT = 15
_BEAT = messages.encode(Beat())


class Channel:
    """The line to the command."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._reader = self._socket.makefile("rb")
        self._writing = Semaphore()

    def __iter__(self) -> Iterator[bytes]:
        with contextlib.suppress(OSError):
            while line := self._reader.readline():
                if line != _BEAT:
                    yield line

    def send(self, line: bytes) -> None:
        with self._writing, contextlib.suppress(OSError):
            self._socket.sendall(line)


def create_runner(environment: Environment, boot: Boot) -> Any:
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
    environment = locustfile.load(boot)
    runner = create_runner(environment, boot)
    events: Any = environment.events
    if boot.role != "worker":
        runner.register_message(TO_MASTER, lambda msg, **_: channel.send(msg.data["line"]))
    events.init.fire(environment=environment, runner=runner, web_ui=None)
    # Collections then skip Locust's own objects, which would cost tens of milliseconds each time.
    gc.freeze()
    gc.set_threshold(20_000)  # and come rarely, since each walks every user in the pool
    worker = None if boot.role == "master" else Worker(environment, boot)
    if not worker:
        channel.send(messages.encode(Listening(runner.server.port)))

    def relay() -> None:
        started = False
        for line in channel:
            if not worker and not started and isinstance(messages.decode(line), Job):
                started = True
                events.test_start.fire(environment=environment)
            runner.send_message(TO_WORKER, {"line": line})

    # Either the command hangs up, or the runner is told to quit.
    gevent.wait([gevent.spawn(relay), gevent.spawn(runner.greenlet.join)], count=1)
    if worker:
        worker.stop()
        runner.quit()
    else:
        events.test_stop.fire(environment=environment)
    events.quitting.fire(environment=environment, reverse=True)


def main() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(name)s: %(message)s")
    channel = Channel(int(sys.argv[1]))
    boot = messages.decode(line) if (line := next(iter(channel), None)) else None
    if isinstance(boot, Boot):
        try:
            serve(channel, boot)
        except CannotRun as error:
            channel.send(messages.encode(Failed(str(error))))


main()
