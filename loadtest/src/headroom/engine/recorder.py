"""Turns the fate of each slot into a tally, under a bounded set of safe names."""

import contextlib
import errno
import functools
import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from geventhttpclient import ContentDecodingError
from locust.exception import CatchResponseError

from headroom.engine.http import replies
from headroom.engine.http.deadlines import NoAnswer
from headroom.result import Error, ErrorKind, Note, Resource
from headroom.wire.histogram import bucket
from headroom.wire.messages import Job
from headroom.wire.tally import NOT_SENT, Tally, count_one
from headroom.wire.text import Redactor, explanation
from headroom.wire.urls import route_name

_MOST_NAMES = 100
_NAMES_CACHED = 4096
_MOST_NOTES_OF_A_KIND = 5
_OUT_OF: dict[int | None, Resource] = {
    errno.EMFILE: "files",
    errno.ENFILE: "files",
    errno.EADDRNOTAVAIL: "ports",
    errno.ENOBUFS: "buffers",
}


class TurnedAway(CatchResponseError):
    """The request was redirected to a login page."""


class Failure(NamedTuple):
    message: str
    kind: ErrorKind = "other"
    status: int | None = None


# The route, the second, and the buckets of the latency as measured and at best.
Success = tuple[str, int | None, int, int]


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
    """What the client, a flag or the locustfile holds against the reply."""
    has_body: bool = True
    is_followed: bool = False
    is_vouched_for: bool = False
    url: str = ""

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
        self._no_answer = Failure(f"no answer within {job.timeout:g} s", "no_answer")
        self._tally = Tally(notes=list(notes))
        self._noted: dict[str, set[str]] = {}
        self._routes: set[str] = set()
        # Most successes fall in the same few buckets, so they are added up in one go.
        self._successes: list[Success] = []
        self._sizes: dict[str, int] = {}
        self._failures: Counter[tuple[str, Failure]] = Counter()
        self._unjudged_failures: Counter[tuple[str, Failure]] = Counter()
        self.timeline_start = math.inf
        self.ran_out_of: Resource | None = None
        self._details: dict[tuple[str, Failure], str] = {}  # what the first such reply said
        self._messages: set[str] = set()
        self.paths: dict[str, str] = {}

    def take(self) -> Tally:
        tally, self._tally = self._tally, Tally()
        for alike, count in Counter(self._successes).items():
            tally.add_successes(*alike, count)
        for route, size in self._sizes.items():
            tally.routes[route].size = size
        tally.errors = self._errors(self._failures)
        tally.unjudged_errors = self._errors(self._unjudged_failures)
        for taken in (self._successes, self._sizes, self._failures, self._unjudged_failures):
            taken.clear()
        return tally

    def begin_again(self) -> None:
        """Forgets the counts. A route's path is noted only once, so the next tally has it again."""
        self.take()
        self._tally.paths |= self.paths

    def _errors(self, failures: Counter[tuple[str, Failure]]) -> list[Error]:
        return [
            Error(route, count=count, detail=self._details.get((route, why), ""), **why._asdict())
            for (route, why), count in failures.items()
        ]

    def note(self, code: str, message: str, subject: str = "") -> None:
        """Once for each subject."""
        noted = self._noted.setdefault(code, set())
        if subject not in noted and len(noted) < _MOST_NOTES_OF_A_KIND:
            noted.add(subject)
            self._tally.notes.append(Note(code, self.redact(message, 600)))

    def note_path(self, route: str, url: str) -> None:
        if len(self.paths) < _MOST_NAMES:
            with contextlib.suppress(ValueError):  # the request will fail for it, too
                self.paths[route] = self._tally.paths[route] = urlsplit(url).path

    def own_event(self, name: str, ms: float, why: str | None) -> None:
        route = self.route(self.name(name))
        count_one(self._tally.own, route, ms, has_failed=why is not None)
        if why is not None:
            self._failures[route, self._bounded(Failure(self.redact(why)))] += 1

    def unpaced(self, name: str, ms: float, reply: Any, error: BaseException | None) -> None:
        route = self.route(self.name(name))
        count_one(self._tally.unpaced, route, ms, has_failed=bool(error))
        if error:
            failure = self._failure(Slot(0, route, reply=reply), error)
            self._unjudged_failures[route, self._bounded(failure)] += 1

    def note_accepted(self, slot: Slot) -> None:
        self._tally.accepted.add(self.route(slot.route))

    def note_redirect(self, slot: Slot, page: str) -> None:
        if slot.due >= 0:
            pages = self._tally.redirected.setdefault(self.route(slot.route), {})
            page = self._bounded(Failure(self.redact(page))).message
            pages[page] = pages.get(page, 0) + 1

    def in_words(self, slot: Slot) -> str:
        detail = self._detail(slot)
        return self._failure(slot, slot.error).message + (f" ({detail})" if detail else "")

    def succeed(self, slot: Slot, now: float, size: int = 0) -> Success:
        took = now - slot.due
        best_case = took - slot.lost
        if slot.lost > took / 2 and slot.sent is not None:
            # The queue that this slot stood in was the generator's own.
            best_case = min(best_case, now - slot.sent)
        key = bucket(took * 1000)
        best_key = key if best_case == took else bucket(best_case * 1000)
        route = self.route(slot.route)
        self._successes.append(success := (route, self._second(slot.due), key, best_key))
        if slot.due >= 0:
            self._sizes[route] = self._sizes.get(route, 0) + size
        return success

    def take_back(self, success: Success) -> None:
        """For a stream that began well."""
        self._tally.add_successes(*success, -1)

    def _second(self, due: float) -> int | None:
        return math.floor(due) if due >= self.timeline_start else None

    def fail(self, slot: Slot, now: float, error: BaseException | None) -> None:
        """With neither an error nor a status, the run ended before the reply came."""
        cause = _root_cause(error) if error else None
        failure = self._failure(slot, error)
        lacked = _OUT_OF.get(getattr(cause, "errno", None))
        self.ran_out_of = self.ran_out_of or lacked
        by_generator = bool(lacked) or (
            failure.kind == "no_answer" and slot.lost > (now - slot.due) / 2
        )
        route, failure = self.route(slot.route), self._bounded(failure)
        self._count(route, slot.due, failure, by_generator, 1)
        if (route, failure) not in self._details:
            self._details[route, failure] = self._detail(slot)

    def drop(self, due: float, count: int, by_generator: bool) -> None:
        why = "the generator was behind" if by_generator else "every user was still waiting"
        self._count(NOT_SENT, due, Failure(f"never sent: {why}", "not_sent"), by_generator, count)

    def _count(self, route: str, due: float, why: Failure, by_generator: bool, count: int) -> None:
        self._tally.fail(route, self._second(due), by_generator, count)
        (self._failures if due >= 0 else self._unjudged_failures)[route, why] += count

    def _failure(self, slot: Slot, error: BaseException | None) -> Failure:
        is_marked = isinstance(error, CatchResponseError)
        own_words = self.redact(replies.quoted(str(error), slot.reply)) if is_marked else None
        if slot.status >= 400:
            return Failure(own_words or f"HTTP {slot.status}", "status", slot.status)
        if own_words is not None:
            return Failure(own_words, "login" if isinstance(error, TurnedAway) else "other")
        if error is None:
            return Failure("no answer by the end of the run", "no_answer")
        if isinstance(cause := _root_cause(error), NoAnswer):
            return Failure(str(cause), "no_answer") if cause.args else self._no_answer
        text = getattr(cause, "strerror", None) or replies.quoted(
            re.sub(r" at 0x\w+", "", str(cause)), slot.reply
        )
        return Failure(self.redact(f"{type(cause).__name__}: {text}"))

    def _detail(self, slot: Slot) -> str:
        if slot.status < 400:
            return ""
        try:
            said = explanation(slot.status, slot.reply.content or b"")
        except ContentDecodingError:
            return ""
        return self.redact(replies.quoted(said, slot.reply))

    def _bounded(self, failure: Failure) -> Failure:
        if failure.message not in self._messages and len(self._messages) >= _MOST_NAMES:
            return failure._replace(message="(other errors)")
        self._messages.add(failure.message)
        return failure

    def route(self, name: str) -> str:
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
