"""Turns the fate of each slot into a tally, under a bounded set of safe names."""

import errno
import re
from dataclasses import dataclass
from typing import Any

from locust.exception import CatchResponseError

from headroom.messages import Job
from headroom.result import Note
from headroom.tally import NOT_SENT, Tally
from headroom.text import Redactor

_MOST_NAMES = 100
_UNANSWERED = "no answer by the end of the run"
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS)


class NoAnswer(TimeoutError):
    """--timeout ran out. Both clients treat it as a socket's own timeout."""


@dataclass(slots=True)
class Slot:
    due: float
    route: str
    sent: float | None = None
    answered: float | None = None
    lost: float = 0.0
    """Seconds from `due` to `answered` in which the generator was stalled."""
    reply: Any = None

    @property
    def status(self) -> int:
        return getattr(self.reply, "status_code", 0)

    @property
    def looks_good(self) -> bool:
        """For a reply that the locustfile never got to mark. Its with-block may expect a 404."""
        if getattr(self.reply, "_entered", False):
            return not is_outage(self.status)
        return 0 < self.status < 400


def is_outage(status: int) -> bool:
    """The server's trouble, as opposed to the request's."""
    return status in (0, 408, 429) or status >= 500


class Recorder:
    def __init__(self, job: Job, notes: list[Note]) -> None:
        self.redact = Redactor(job.url, job.headers)
        self._no_answer = f"no answer within {job.timeout:g} s"
        self._tally = Tally(notes=list(notes))
        self._noted: set[str] = set()
        self._routes: dict[str, str] = {}
        self._errors: set[str] = set()

    def take(self) -> Tally:
        tally, self._tally = self._tally, Tally()
        return tally

    def note(self, code: str, message: str) -> None:
        if code not in self._noted:
            self._noted.add(code)
            self._tally.notes.append(Note(code, self.redact(message, 400)))

    def succeed(self, slot: Slot, now: float) -> None:
        took = now - slot.due
        best_case = took - slot.lost
        if slot.lost > took / 2 and slot.sent is not None:
            # The queue that this slot stood in was the generator's own.
            best_case = min(best_case, now - slot.sent)
        self._tally.succeed(self._route(slot.route), slot.due, took * 1000, best_case * 1000)

    def fail(self, slot: Slot, now: float, error: BaseException | None) -> None:
        """With neither an error nor a status, the run ended before the reply came."""
        cause = _root_cause(error) if error else None
        why = self.describe(slot.status, error)
        by_generator = getattr(cause, "errno", None) in _OUT_OF_RESOURCES or (
            why in (self._no_answer, _UNANSWERED) and slot.lost > (now - slot.due) / 2
        )
        if why not in self._errors and len(self._errors) >= _MOST_NAMES:
            why = "(other errors)"
        self._errors.add(why)
        self._tally.fail(self._route(slot.route), slot.due, why, by_generator)

    def drop(self, due: float, count: int, by_generator: bool) -> None:
        why = "the generator was behind" if by_generator else "every user was still waiting"
        self._tally.fail(NOT_SENT, due, f"never sent: {why}", by_generator, count)

    def describe(self, status: int, error: BaseException | None) -> str:
        if isinstance(error, CatchResponseError):
            return self.redact(str(error))
        if status >= 400:
            return f"HTTP {status}"
        if error is None:
            return _UNANSWERED
        if isinstance(cause := _root_cause(error), NoAnswer):
            return self._no_answer
        text = getattr(cause, "strerror", None) or re.sub(r" at 0x\w+", "", str(cause))
        return self.redact(f"{type(cause).__name__}: {text}")

    def _route(self, name: str) -> str:
        if known := self._routes.get(name):
            return known
        if len(self._routes) < _MOST_NAMES:
            return self._routes.setdefault(name, self.redact(name))
        self.note("many_routes", f"over {_MOST_NAMES} routes; group similar URLs with name=")
        return "(other routes)"


def _root_cause(error: BaseException) -> BaseException:
    """Both HTTP clients wrap the socket's error, sometimes several times."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, NoAnswer) or getattr(cause, "errno", None):
            return cause
        cause = getattr(cause, "original", None) or cause.__context__
    return error
