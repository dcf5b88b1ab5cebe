"""Turns the fate of each slot into a tally, under a bounded set of safe names."""

import contextlib
import errno
import functools
import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from locust.exception import CatchResponseError

from headroom.engine.http import replies
from headroom.engine.http.deadlines import NoAnswer
from headroom.result import Note
from headroom.wire.histogram import bucket
from headroom.wire.messages import Job
from headroom.wire.tally import NOT_SENT, Tally
from headroom.wire.text import Redactor, explanation
from headroom.wire.urls import route_name

_MOST_NAMES = 100
_NAMES_CACHED = 4096
_MOST_NOTES_OF_A_KIND = 5
_UNANSWERED = "no answer by the end of the run"
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS)


@dataclass(slots=True)
class Slot:
    due: float
    route: str
    sent: float | None = None
    answered: float | None = None
    lost: float = 0.0
    """Seconds from `due` to `answered` in which the generator was stalled."""
    reply: Any = None
    error: BaseException | None = None
    """What `--expect` or the locustfile holds against the reply."""
    has_body: bool = True

    @property
    def status(self) -> int:
        return getattr(self.reply, "status_code", 0)

    @property
    def looks_good(self) -> bool:
        """For a reply that the locustfile never got to mark. Its with-block may expect a 404."""
        if self.error:
            return False
        if getattr(self.reply, "_entered", False):
            return not is_outage(self.status)
        return 0 < self.status < 400


def is_outage(status: int) -> bool:
    """The server's trouble, as opposed to the request's."""
    return status in (0, 408, 429) or status >= 500


class Recorder:
    def __init__(self, job: Job, notes: list[Note]) -> None:
        self.redact = Redactor(job.url, job.headers)
        self.name = functools.lru_cache(_NAMES_CACHED)(
            lambda route: self.redact(route_name(route, job.routes_with_limits))
        )
        self._no_answer = f"no answer within {job.timeout:g} s"
        self._tally = Tally(notes=list(notes))
        self._noted: dict[str, set[str]] = {}
        self._routes: set[str] = set()
        # Most successes fall in the same few buckets, so they are added up in one go.
        self._successes: list[tuple[str, int, int, int]] = []
        self._errors: set[str] = set()
        self.with_path: set[str] = set()
        self._explained: set[tuple[str, str]] = set()

    def take(self) -> Tally:
        tally, self._tally = self._tally, Tally()
        for alike, count in Counter(self._successes).items():
            tally.add_successes(*alike, count)
        self._successes.clear()
        return tally

    def note(self, code: str, message: str, subject: str = "") -> None:
        """Once for each subject."""
        noted = self._noted.setdefault(code, set())
        if subject not in noted and len(noted) < _MOST_NOTES_OF_A_KIND:
            noted.add(subject)
            self._tally.notes.append(Note(code, self.redact(message, 600)))

    def note_path(self, route: str, url: str) -> None:
        if len(self.with_path) < _MOST_NAMES:
            self.with_path.add(route)
            with contextlib.suppress(ValueError):  # the request will fail for it, too
                self._tally.paths[route] = urlsplit(url).path

    def own_event(self, name: str, ms: float, why: str | None) -> None:
        why = why and self._bounded(self.redact(why))
        self._tally.own_event(self._route(self.name(name)), ms, why)

    def in_words(self, slot: Slot) -> str:
        error = slot.error or getattr(slot.reply, "error", None)
        detail = self._detail(slot)
        return self.describe(slot, error) + (f" ({detail})" if detail else "")

    def succeed(self, slot: Slot, now: float) -> None:
        took = now - slot.due
        best_case = took - slot.lost
        if slot.lost > took / 2 and slot.sent is not None:
            # The queue that this slot stood in was the generator's own.
            best_case = min(best_case, now - slot.sent)
        key = bucket(took * 1000)
        best_key = key if best_case == took else bucket(best_case * 1000)
        self._successes.append((self._route(slot.route), math.floor(slot.due), key, best_key))

    def fail(self, slot: Slot, now: float, error: BaseException | None) -> None:
        """With neither an error nor a status, the run ended before the reply came."""
        cause = _root_cause(error) if error else None
        why = self.describe(slot, error)
        by_generator = getattr(cause, "errno", None) in _OUT_OF_RESOURCES or (
            why in (self._no_answer, _UNANSWERED) and slot.lost > (now - slot.due) / 2
        )
        route, why = self._route(slot.route), self._bounded(why)
        self._tally.fail(route, slot.due, why, by_generator)
        if (route, why) not in self._explained:
            self._explained.add((route, why))
            self._tally.details.setdefault(route, {})[why] = self._detail(slot)

    def drop(self, due: float, count: int, by_generator: bool) -> None:
        why = "the generator was behind" if by_generator else "every user was still waiting"
        self._tally.fail(NOT_SENT, due, f"never sent: {why}", by_generator, count)

    def describe(self, slot: Slot, error: BaseException | None) -> str:
        if isinstance(error, CatchResponseError):
            return self.redact(replies.quoted(str(error), slot.reply))
        if slot.status >= 400:
            return f"HTTP {slot.status}"
        if error is None:
            return _UNANSWERED
        if isinstance(cause := _root_cause(error), NoAnswer):
            return self._no_answer
        text = getattr(cause, "strerror", None) or replies.quoted(
            re.sub(r" at 0x\w+", "", str(cause)), slot.reply
        )
        return self.redact(f"{type(cause).__name__}: {text}")

    def _detail(self, slot: Slot) -> str:
        if slot.status < 400:
            return ""
        said = explanation(slot.status, slot.reply.content or b"")
        return self.redact(replies.quoted(said, slot.reply))

    def _bounded(self, why: str) -> str:
        if why not in self._errors and len(self._errors) >= _MOST_NAMES:
            return "(other errors)"
        self._errors.add(why)
        return why

    def _route(self, name: str) -> str:
        if name in self._routes or len(self._routes) < _MOST_NAMES:
            self._routes.add(name)
            return name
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
