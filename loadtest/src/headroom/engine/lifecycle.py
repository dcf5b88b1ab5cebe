"""Fires Locust's events as Locust does, and hears what the locustfile says of the test."""

import inspect
import logging
import re
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import locust.log
from locust import runners
from locust.env import Environment
from locust.exception import StopTest

from headroom.analysis import verdict
from headroom.engine import stderr
from headroom.engine.users import classes, locustfile
from headroom.errors import CannotRun
from headroom.result import Check
from headroom.wire.messages import Halted, Job, Message
from headroom.wire.text import Redactor

_MOST_FAILURES = 5


class Lifecycle:
    def __init__(self, send: Callable[[Message], None]) -> None:
        self.send = send
        self.halted = False
        self.on_halt: Callable[[], None] = lambda: None
        self._environment: Any = None
        self._redact = Redactor(None, {})
        self._started = self._ended = self._prepares_users = self._user_raised = False
        self._exit_code_at_start: int | None = None
        self._raised = "a listener or a greenlet of the locustfile raised; see above"
        self._failures: Counter[str] = Counter()
        for handler in logging.root.handlers:
            handler.addFilter(self._is_worth_logging)

    def init(self, environment: Environment) -> None:
        self._environment = environment
        if file := environment.locustfile:
            asks = re.search(rb"target_user_count|num_users", Path(file).read_bytes())
            self._prepares_users = bool(asks)
        runner: Any = environment.runner
        runner.stop, runner.quit = self._overheard("stop"), self._overheard("quit")
        environment.events.user_error.add_listener(self._note_user_error)  # type: ignore[no-untyped-call]
        self._fire("init", environment=environment, runner=runner, web_ui=None)
        self.raise_if_broken()

    def begin_run(self, job: Job) -> bool:
        """Says whether a test has begun, so that spawning_complete is due.

        One test covers all runs, unless the locustfile prepares something for each user. Every
        run has new users, and they would use that up.
        """
        environment, runner = self._environment, self._environment.runner
        self._redact = Redactor(job.url, job.headers)
        stderr.hide_too(self._redact)
        if self._started and self._prepares_users:
            self._stop()
        environment.stats.clear_all()
        if self._started:
            environment.process_exit_code = self._exit_code_at_start
            return False
        most = classes.most_users(environment, job)
        if isinstance(runner, runners.MasterRunner):
            most *= len(job.workers)
        runner.target_user_count = environment.parsed_options.num_users = most
        self._started = True
        self._fire("test_start", environment=environment)
        self._exit_code_at_start = environment.process_exit_code
        runner.update_state(runners.STATE_SPAWNING)
        self.raise_if_broken()
        return True

    def note_failure(self, name: str, why: str) -> None:
        """One that the locustfile reports while no run is counting."""
        text = self._redact(f"{name}: {why}")
        if text in self._failures or len(self._failures) < _MOST_FAILURES:
            self._failures[text] += 1

    def raise_if_broken(self) -> None:
        if locust.log.unhandled_greenlet_exception:
            raise CannotRun(self._raised)

    def end(self) -> list[Check]:
        """Fires the last events. Returns what would make Locust's exit status other than 0."""
        environment = self._environment
        if self._ended:
            return []
        self._ended = True
        self._stop()
        self._fire("quitting", environment=environment, reverse=True)
        self._fire("quit", exit_code=self._exit_code())
        checks = [
            Check("own_failure", "the locustfile's events", "fail", f"{text} ({count:,} reported)")
            for text, count in self._failures.items()
        ]
        if environment.process_exit_code:
            checks.append(verdict.exit_code(environment.process_exit_code))
        elif self.halted and self._exit_code():
            message = "the locustfile stopped the test after failures, so Locust would exit with 1"
            checks.append(Check("exit_code", "the locustfile's verdict", "fail", message))
        if locust.log.unhandled_greenlet_exception:
            checks.append(Check("listener_raised", "listeners", "inconclusive", self._raised))
        return checks

    def _exit_code(self) -> int:
        if (chosen := self._environment.process_exit_code) is not None:
            return int(chosen)
        return int(bool(self._environment.stats.errors or self._user_raised))

    def _note_user_error(self, **_: object) -> None:
        self._user_raised = True

    def _stop(self) -> None:
        if self._started:
            self._started = False
            self._fire("test_stopping", environment=self._environment)
            self._environment.runner.update_state(runners.STATE_STOPPED)
            self._fire("test_stop", environment=self._environment)

    def _fire(self, event: str, **arguments: Any) -> None:
        try:
            getattr(self._environment.events, event).fire(**arguments)
        except StopTest as error:
            self._halt(f"raised StopTest ({error})")
        except SystemExit as error:
            code = error.code if isinstance(error.code, int) else int(bool(error.code))
            self._environment.process_exit_code = code or self._environment.process_exit_code
            if not event.startswith("quit"):
                self._halt(f"called sys.exit({error.code!r})")

    def _overheard(self, method: str) -> Callable[..., None]:
        """The command ends a test in order, so that its figures are whole. Locust never does."""

        def ask(*_: object, **__: object) -> None:
            caller = getattr(inspect.currentframe(), "f_back", None)
            if not caller or caller.f_globals.get("__name__") != runners.__name__:
                self._halt(f"called runner.{method}()")

        return ask

    def _halt(self, how: str) -> None:
        if not self.halted and not self._ended:
            self.halted = True
            self.send(Halted(self._redact(f"the locustfile {how}, which ended the load")))
            self.on_halt()

    def _is_worth_logging(self, record: logging.LogRecord) -> bool:
        """A listener's error is reported once, and without secrets. The verdict covers the CPU."""
        text, error = str(record.msg), sys.exception()
        if error and text.startswith("Uncaught exception in event handler"):
            if not locust.log.unhandled_greenlet_exception:
                problem = self._redact(locustfile.explain(error), 500)
                self._raised = f"a listener of the locustfile raised {problem}"
            return False
        return not re.match("CPU usage|.*(exceeded cpu threshold|had no tasks left)", text)
