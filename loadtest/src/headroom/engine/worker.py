"""Obeys the command's messages inside a process that sends load."""

# mypy: disable-error-code="import-untyped"
import traceback
from collections.abc import Callable
from typing import Any, cast
from urllib.parse import urlsplit

import gevent
from locust.env import Environment

from headroom import machine, messages
from headroom.engine import clients, locustfile
from headroom.engine.run import Run
from headroom.errors import CannotRun
from headroom.messages import Boot, Failed, Finish, Go, Hello, Job, Message, Ready, Report, Stop
from headroom.result import Note
from headroom.settings import parse_url
from headroom.text import without_password

TO_WORKER = "headroom_to_worker"
TO_MASTER = "headroom_to_master"


class Worker:
    def __init__(self, environment: Environment, boot: Boot) -> None:
        self._environment = environment
        self._runner = cast(Any, environment.runner)
        self._name: str = self._runner.client_id
        self._notes: list[Note] = []
        self._url = ""
        self._run: Run | None = None
        self._running: Any = None
        self._runner.register_message(TO_WORKER, self._obey)
        self._send(Hello(self._name, messages.fingerprint(boot.locustfile)))

    def stop(self) -> None:
        if self._run:
            self._run.stop()
        if self._running is not None:
            self._running.join(timeout=3)

    def _send(self, message: Message) -> None:
        self._runner.send_message(TO_MASTER, {"line": messages.encode(message)})

    def _obey(self, msg: Any, **_: object) -> None:
        match messages.decode(msg.data["line"]):
            case Job() as job if self._name in job.workers:
                self._spawn(self._prepare, job)
            case Go() if self._run:
                self._running = self._spawn(self._play, self._run)
            case Finish(at) if self._run:
                self._run.finish(at)
            case Stop() if self._run:
                self._run.stop()

    def _spawn(self, work: Callable[[Any], None], argument: object) -> Any:
        """Locust's receiving loop must not wait, and would only log a failure."""

        def guarded() -> None:
            try:
                work(argument)
            except CannotRun as error:
                self._send(Failed(str(error)))
            except Exception as error:
                traceback.print_exc()
                self._send(Failed(f"a load process crashed with {type(error).__name__}"))

        return gevent.spawn(guarded)

    def _prepare(self, job: Job) -> None:
        if not self._url:
            self._begin_test(job)
        self._run = Run(self._environment, job, job.workers.index(self._name), self._notes)
        self._run.prepare()
        self._send(Ready(self._name, self._url))

    def _play(self, run: Run) -> None:
        run.play(lambda tally, final: self._send(Report(self._name, tally, final)))

    def _begin_test(self, job: Job) -> None:
        classes = self._environment.user_classes
        self._environment.host = job.url
        hosts = []
        for cls in classes:
            if not (host := job.url or cls.host):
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
        self._notes += locustfile.notices(classes)
        for host in set(hosts):
            self._notes += machine.probe(host, job.insecure)
        self._url = without_password(hosts[0])
        clients.install(job)
        events: Any = self._environment.events
        events.test_start.fire(environment=self._environment)
