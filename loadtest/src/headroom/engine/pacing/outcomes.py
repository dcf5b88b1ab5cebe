"""Decides how each request that has a slot turned out."""

import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

from gevent import getcurrent
from locust.exception import CatchResponseError

from headroom.engine.http import replies
from headroom.engine.http.deadlines import deadlines
from headroom.engine.pacing.clock import Clock
from headroom.engine.pacing.followed import Context, Followed
from headroom.engine.recorder import Recorder, Slot, TurnedAway
from headroom.engine.streams.download import Body, Download
from headroom.engine.streams.events import events_of
from headroom.engine.users.state import UserState, current_state
from headroom.wire.messages import Job

TICKET = "headroom_ticket"
OFF_THE_TIMETABLE = -1


class Outcomes:
    def __init__(self, job: Job, clock: Clock, recorder: Recorder) -> None:
        self._clock, self._recorder = clock, recorder
        self.context = Context(job, clock, recorder)
        self._open: dict[int, Slot] = {}
        self.followed: dict[int, Followed] = {}
        self._tickets = itertools.count()
        self.last_unpaced_answer = 0.0
        self._expected, self._rejected = (
            t.encode() if t else None for t in (job.expect, job.reject)
        )

    def open(self, slot: Slot) -> int:
        ticket = next(self._tickets)
        self._open[ticket] = slot
        return ticket

    def follow(self, state: UserState, ticket: int, body: Body) -> Download | None:
        """A reply's head has come, and it is streamed or may be an event stream."""
        events = events_of(body.header("content-type"), bool(body.header("content-length")))
        slot = self._open.get(ticket)
        if not slot or (slot.has_body and not events):
            return None
        del self._open[ticket]
        deadlines.pop(getcurrent(), None)
        slot.is_followed = True
        followed = self.followed[ticket] = Followed(self.context, state, slot, body, events)
        return followed.download

    def answer(self, state: UserState, slot: Slot, reply: Any) -> None:
        """The client has returned. A with-block has yet to report the reply."""
        if not slot.is_followed:
            self._stamp(slot)
        slot.reply = state.reply = reply
        state.has_excuse, state.redirect = False, None
        if reply is None and not slot.error:
            return  # the call itself raised, as it does when it is given a wrong argument
        status = slot.status
        if status and not state.paced:
            self.last_unpaced_answer = time.monotonic()
        if slot.error or not 0 < status < 400:
            if not slot.error and not status:
                slot.error = replies.error_of(reply)
            state.note_failure(slot)
        elif page := _page(reply):
            state.redirect = f"{slot.route} was redirected to {page}"
            # A form that is accepted answers so, and its work is done.
            is_done = status in (302, 303) and not slot.route.startswith(("GET ", "HEAD "))
            if state.paced and not is_done:
                self._note_redirect(slot, page)

    def _note_redirect(self, slot: Slot, page: str) -> None:
        message = f"{slot.route} was redirected to {page}, so that page's reply was judged instead"
        if slot.status >= 300:
            message = f"{slot.route} answers {slot.status}, so a redirect is all that was measured"
        self._recorder.note("redirect", message, slot.route)
        self._recorder.note_redirect(slot, page)

    def report(self, ticket: int, reply: Any, error: BaseException | None, size: int = 0) -> None:
        """Takes a `request` event."""
        followed = self.followed.get(ticket)
        if not (slot := followed.slot if followed else self._open.pop(ticket, None)):
            return
        # Only the reply that a with-block was given knows of `success()`.
        slot.is_vouched_for = slot.reply is not None and replies.is_vouched_for(slot.reply)
        slot.reply = reply
        if followed:
            followed.is_reported = True
            if error := error or self._objection(slot):
                followed.fail(error)
            return
        if slot.answered is not None and (state := current_state()):
            # The locustfile's own judgement has come.
            if error:
                state.note_failure(slot)
            elif state.failed_slot is slot:
                state.failed_slot = None
        self._record(slot, error, size)

    def _stamp(self, slot: Slot) -> float:
        """Stops the slot's clock: what a with-block then does is not the server's time."""
        if slot.answered is None:
            slot.answered = self._clock.now()
            slot.lost = self._clock.lost(slot.due, slot.answered)
        return slot.answered

    def _record(self, slot: Slot, error: BaseException | None, size: int = 0) -> None:
        now = self._stamp(slot)
        slot.error = error = error or self._objection(slot)
        if error:
            self._recorder.fail(slot, now, error)
        else:
            self._recorder.succeed(slot, now, size)

    def _objection(self, slot: Slot) -> CatchResponseError | None:
        """To a reply that its client and the locustfile have let pass."""
        reply, status, why = slot.reply, slot.status, None
        if slot.has_body and (self._expected or self._rejected):
            why = replies.objection(reply, self._expected, self._rejected)
        if not why and 0 < status < 400 and not slot.is_vouched_for:
            if status == 202:
                self._recorder.note_accepted(slot)
            elif page := _page(reply):
                body = (reply.content or b"") if slot.has_body and status < 300 else b""
                if replies.is_login_page(page, slot.url, body):
                    return TurnedAway(f"redirected to a login page, {page}")
        return CatchResponseError(why) if why else None

    def _slots(self) -> list[Slot]:
        return [*self._open.values(), *(each.slot for each in self.followed.values())]

    def unanswered(self) -> Iterator[Slot]:
        return (slot for slot in self._slots() if slot.answered is None)

    @property
    def has_unmarked(self) -> bool:
        """Whether any with-block has yet to report its reply."""
        return bool(self._open) or not all(each.is_reported for each in self.followed.values())

    def settle(self, before: float) -> None:
        """Records the slots that nothing has happened to since this time."""
        now = self._clock.now()
        for ticket, followed in list(self.followed.items()):
            followed.tend(now)
            answered = followed.slot.answered
            if answered is None and before == math.inf:
                followed.fail(None)
            elif followed.download.has_ended and (followed.is_reported or (answered or 0) < before):
                del self.followed[ticket]
        for ticket, slot in list(self._open.items()):
            # A request in flight ends by its own timeout, unless the run ends first.
            if (math.inf if slot.answered is None else slot.answered) > before:
                continue
            del self._open[ticket]
            if slot.sent is None:
                self._recorder.drop(slot.due, 1, True)
            elif slot.looks_good:
                self._record(slot, None, len(slot.reply.content or b"") if slot.has_body else 0)
            else:
                self._recorder.fail(slot, self._stamp(slot), None)

    def shift(self, seconds: float) -> None:
        """The clock has been set, for a run that begins with these requests under way."""
        self.context.streams.clear()
        for followed in self.followed.values():
            followed.shift(seconds)
        for slot in self._slots():
            slot.due += seconds
            slot.sent = None if slot.sent is None else slot.sent + seconds
            slot.answered = None if slot.answered is None else slot.answered + seconds

    def abandon(self) -> None:
        self._open.clear()
        for followed in self.followed.values():
            followed.download.abandon()
        self.followed.clear()


def _page(reply: Any) -> str | None:
    """Where it was redirected to, without what may be secret."""
    page = replies.redirected_to(reply)
    return page and page.partition("?")[0].partition("#")[0]
