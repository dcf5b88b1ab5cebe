"""Relays lines between the command and the workers, inside Locust's master."""

from collections.abc import Callable
from typing import Any, cast

import gevent
from gevent.event import Event
from locust.env import Environment

from headroom.engine import stats
from headroom.engine.lifecycle import Lifecycle
from headroom.engine.worker import ALL_SPAWNED, DISMISS, STATS, TO_MASTER, TO_WORKER
from headroom.wire import messages
from headroom.wire.messages import End, Ended, Hello, Job, Spawned


class Master:
    def __init__(
        self, environment: Environment, lifecycle: Lifecycle, pass_on: Callable[[bytes], None]
    ) -> None:
        self._environment = environment
        self._events: Any = environment.events
        self._runner = cast(Any, environment.runner)
        self._lifecycle, self._pass_on = lifecycle, pass_on
        self._joined: set[str] = set()
        self._spawning: set[str] = set()
        self._running: set[str] = set()
        self._all_ended = Event()
        self._runner.register_message(TO_MASTER, self._hear)
        take_report: Any = self._events.worker_report.fire
        self._runner.register_message(STATS, lambda msg, **_: take_report(**msg.data))

    def obey(self, line: bytes) -> None:
        order, data = messages.decode(line), dict[str, Any](line=line)
        if isinstance(order, Job) and self._lifecycle.begin_run(order):
            self._spawning = set(order.workers)
        if isinstance(order, End):
            # Each report empties a worker's statistics, and its listeners may want to judge them.
            data["stats"] = stats.pack(self._environment.stats)
        self._lifecycle.raise_if_broken()
        self._runner.send_message(TO_WORKER, data)
        if isinstance(order, End):
            gevent.spawn(self._end)

    def stop(self) -> None:
        """Dismisses the workers by name, since Locust forgets one that has fired `quitting`."""
        for worker in self._joined:
            self._runner.send_message(DISMISS, client_id=worker)
        gevent.sleep(0.1)  # for the messages to leave

    def _hear(self, msg: Any, **_: object) -> None:
        line = msg.data["line"]
        match messages.decode(line):
            case Hello(worker):
                self._joined.add(worker)
                self._running.add(worker)
            case Spawned(worker):
                self._spawning.discard(worker)
                if not self._spawning:
                    gevent.spawn(self._announce_users)
            case Ended(worker):
                self._running.discard(worker)
                if not self._running:
                    self._all_ended.set()
        self._pass_on(line)

    def _announce_users(self) -> None:
        count = self._runner.target_user_count = self._runner.user_count
        self._events.spawning_complete.fire(user_count=count)
        self._runner.send_message(ALL_SPAWNED, {"user_count": count})

    def _end(self) -> None:
        if self._running:
            self._all_ended.wait()
        self._lifecycle.send(Ended("master", self._lifecycle.end(), is_last=True))
