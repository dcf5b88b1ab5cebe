"""Obeys the command's messages inside a process that sends load."""

import logging
import socket
import traceback
from collections.abc import Callable
from typing import Any, cast
from urllib.parse import urlsplit

import gevent
from gevent.event import Event
from locust.env import Environment
from locust.runners import WorkerRunner

from headroom.engine import clients, stats
from headroom.engine.http.credentials import credentials
from headroom.engine.lifecycle import Lifecycle
from headroom.engine.pacing.crowd import on_user_error
from headroom.engine.pacing.listener import Listener
from headroom.engine.pacing.run import Run
from headroom.engine.users import arguments, locustfile
from headroom.errors import CannotRun
from headroom.load import machine
from headroom.options.settings import parse_url
from headroom.result import Note
from headroom.wire import messages
from headroom.wire.tally import Tally
from headroom.wire.urls import masked_url, origin

TO_WORKER = "headroom_to_worker"
TO_MASTER = "headroom_to_master"
STATS = "headroom_stats"
ALL_SPAWNED = "headroom_all_spawned"
DISMISS = "headroom_dismiss"
# A worker whose master has vanished stops loading the server after this long.
_LONGEST_SILENCE = 15


class Worker:
    def __init__(
        self,
        environment: Environment,
        boot: messages.Boot,
        lifecycle: Lifecycle,
        listener: Listener,
    ) -> None:
        self._environment = environment
        self._events: Any = environment.events
        self._all_spawned = cast(Any, self._events.spawning_complete.fire)
        self._runner = runner = cast(Any, environment.runner)
        self._has_master = isinstance(runner, WorkerRunner)
        self._lifecycle, self._listener = lifecycle, listener
        self._send = self._lifecycle.send
        self._name: str = runner.client_id if self._has_master else f"{socket.gethostname()}_0"
        self._notes: list[Note] = []
        self._url = ""
        self._run: Run | None = None
        self._running: Any = None
        runner.register_message(TO_WORKER, lambda msg, **_: self.obey(**msg.data))
        runner.register_message(ALL_SPAWNED, lambda msg, **_: self._all_spawned(**msg.data))
        runner.register_message(DISMISS, lambda **_: runner.greenlet.kill(block=False))
        if self._has_master:
            gevent.spawn(self._leave_after_silence)
        self._send(messages.Hello(self._name, messages.fingerprint(boot.locustfile)))

    def _leave_after_silence(self) -> None:
        heard = Event()
        self._events.heartbeat_received.add_listener(lambda **_: heard.set())
        while heard.wait(_LONGEST_SILENCE):
            heard.clear()
        logging.getLogger("headroom").error("the master was silent for %d s", _LONGEST_SILENCE)
        self._runner.greenlet.kill()

    def stop(self) -> None:
        if self._run:
            self._run.stop()
        if self._running is not None:
            self._running.join(timeout=3)
        if self._run:
            self._run.dismiss_users()

    def obey(self, line: bytes, stats: dict[str, Any] | None = None) -> None:
        match messages.decode(line):
            case messages.Job() as job if self._name in job.workers:
                self._spawn(self._prepare, job)
            case messages.Go() if self._run:
                self._running = self._spawn(self._play, self._run)
            case messages.Finish(at) if self._run:
                self._run.finish(at)
            case messages.Stop() if self._run:
                self._run.stop()
            case messages.End():
                self._spawn(self._end, stats)

    def _spawn(self, work: Callable[[Any], None], argument: object) -> Any:
        """Locust's receiving loop must not wait, and would only log a failure."""

        def guarded() -> None:
            try:
                work(argument)
            except CannotRun as error:
                self._send(messages.Failed(str(error)))
            except Exception as error:
                traceback.print_exc()
                self._send(messages.Failed(f"a load process crashed with {type(error).__name__}"))

        return gevent.spawn(guarded)

    def _prepare(self, job: messages.Job) -> None:
        if not self._url:
            self._set_up(job)
        credentials.headers = job.headers
        if self._run and not self._run.over:  # the last run has kept its users
            self._run.go_on_with(job)
            self._send(messages.Ready(self._name, self._url))
            return
        is_new_test = self._lifecycle.begin_run(job)
        if self._lifecycle.halted:
            return
        if not self._run:
            self._events.user_error.add_listener(on_user_error)  # after the locustfile's
        run = Run(self._environment, job, job.workers.index(self._name), self._notes)
        self._run, self._running = run, None
        self._listener.run, self._lifecycle.on_halt = run, run.stop
        run.prepare(self._announce_users if is_new_test else None)
        if job.ramps:
            run.ramp_up(lambda seconds: self._send(messages.Ramping(seconds)))
        self._lifecycle.raise_if_broken()
        self._send(messages.Ready(self._name, self._url))

    def _announce_users(self) -> None:
        count = self._runner.target_user_count = self._runner.user_count
        if self._has_master:
            self._send_stats()
            self._send(messages.Spawned(self._name))
        else:
            gevent.spawn(self._all_spawned, user_count=count)

    def _send_stats(self) -> None:
        """With the count of users. Locust does this every 3 s, which leaves a run's end out."""
        report = {"client_id": self._name, "data": {}}
        self._events.report_to_master.fire(**report)
        self._runner.send_message(STATS, report)

    def _play(self, run: Run) -> None:
        def report(tally: Tally, final: bool) -> None:
            self._lifecycle.raise_if_broken()
            if final and self._has_master:
                self._send_stats()
            tally.exit_code = int(self._environment.process_exit_code or 0)
            self._send(messages.Report(self._name, tally, final))

        run.play(report)

    def _end(self, of_all_workers: dict[str, Any] | None) -> None:
        self.stop()
        if of_all_workers:
            self._environment.stats = stats.unpack(of_all_workers)
        self._send(messages.Ended(self._name, self._lifecycle.end(), is_last=not self._has_master))

    def _set_up(self, job: messages.Job) -> None:
        self._notes += arguments.select(self._environment, job)
        classes = self._environment.user_classes
        self._environment.host = job.url
        hosts = []
        for cls in classes:
            host = job.url or cls.host
            if not host:
                raise CannotRun(f"{cls.__name__} has no host; give one with --base-url")
            try:
                hosts.append(parse_url(host))
            except ValueError as error:
                raise CannotRun(f"the host of {cls.__name__}: {error}") from None
            cls.host = host
            if cls is locustfile.PlainGet:
                parts = urlsplit(host)
                locustfile.PlainGet.host = f"{parts.scheme}://{parts.netloc}"
                locustfile.PlainGet.path = host.removeprefix(cls.host) or "/"
        if job.headers and len(set(map(origin, hosts))) > 1:
            raise CannotRun(
                "-H is for one service, but the locustfile's users have several hosts: "
                f"{', '.join(sorted(set(map(masked_url, hosts))))}; set each header in the class "
                "that needs it, or send all the load to one host with --base-url"
            )
        credentials.target = hosts[0]
        self._notes += locustfile.notices(classes)
        for host in set(hosts):
            self._notes += machine.probe(host, job.insecure)
        self._url = masked_url(hosts[0])
        clients.install(job)
