"""Judges one reply whose body is followed: by its end, or an event stream by its events."""

from collections import Counter, defaultdict
from typing import Any

from locust.exception import CatchResponseError

from headroom.engine.http import replies
from headroom.engine.http.deadlines import NoAnswer
from headroom.engine.pacing.clock import Clock
from headroom.engine.recorder import Recorder, Slot, Success
from headroom.engine.streams.download import Body, Download
from headroom.engine.streams.events import Events, unpacker
from headroom.engine.users.state import UserState
from headroom.wire.messages import Job
from headroom.wire.tally import Streams


class Context:
    """What the followed replies of one run share."""

    def __init__(self, job: Job, clock: Clock, recorder: Recorder) -> None:
        self.job, self.clock, self.recorder = job, clock, recorder
        self.open: Counter[str] = Counter()
        self.streams: defaultdict[str, Streams] = defaultdict(Streams)


class Followed:
    """It counts as a success as soon as it has answered. A later fault takes that back."""

    def __init__(
        self, context: Context, state: UserState, slot: Slot, body: Body, events: Events | None
    ) -> None:
        self.slot, self.state, self.events = slot, state, events
        self.task, self.journey = state.task, state.journey
        self._context, self._clock, self._recorder = context, context.clock, context.recorder
        self._route = self._recorder.route(slot.route)
        self._unpack = unpacker(body.header("content-encoding"))
        self._rejected = (context.job.reject or "").encode()
        self._last_text, self._size = b"", 0
        self._success: Success | None = None
        self._has_failed = self.is_reported = False
        self._heard_at = self._event_at = self._clock.now()
        self.download = Download(body, self)
        state.downloads.add(self.download)
        if events:
            state.journey.has_stream = True
            self._count_open(1)

    @property
    def may_hang_up(self) -> bool:
        return bool(self.events) and self.slot.answered is not None

    def on_piece(self, piece: bytes) -> None:
        if not piece:
            return
        self._size += len(piece)
        text = self._unpack(piece) if self.events or self._rejected else b""
        if self._rejected:
            if self._rejected in self._last_text + text:
                self.fail(CatchResponseError(replies.contains(self._rejected)))
            self._last_text = (self._last_text + text)[-len(self._rejected) :]
        if self.events:
            now = self._clock.now()
            self._judge_gap(now)
            self._heard_at = now
            if self.events.is_in(text):
                self._event_at = now
                self._succeed(now)

    def on_end(self, error: BaseException | None) -> None:
        self.state.downloads.discard(self.download)
        if self.events:
            self._judge_gap(self._clock.now())
            self._count_open(-1)
        if not error:
            self._succeed(self._clock.now() - self.download.held_up)
            return
        self.state.note_failure(self.slot)
        what = "stream" if self.events else "reply"
        is_ours = isinstance(error, NoAnswer)
        self.fail(
            error if is_ours else CatchResponseError(f"the {what} was cut off before its end")
        )
        self.slot.error = self.slot.error or error

    def tend(self, now: float) -> None:
        """Call it a few times a second."""
        if self.download.has_ended:
            return
        waited = now - (self.slot.sent or 0) - self.download.held_up
        if self.may_hang_up:
            self._judge_gap(now)
        elif waited > self._context.job.timeout:
            self.download.end(NoAnswer())

    def shift(self, seconds: float) -> None:
        """The clock has been set, for a new run."""
        self._heard_at += seconds
        self._event_at += seconds
        if self._success and self._success[1] is not None:
            self._success = None
        if self.events:
            self._count_open(0)

    def fail(self, error: Any) -> None:
        if self._has_failed or self.state.run.over:
            return
        self._has_failed, slot, now = True, self.slot, self._clock.now()
        if self._success:
            self._recorder.take_back(self._success)
        if self.may_hang_up:  # a stream may outlast the phase, or the warm-up, in which it began
            slot.due = max(slot.due, min(now, self._context.job.duration - 1e-6))
        elif slot.answered is None:
            slot.lost = self._clock.lost(slot.due, now)
        slot.answered, slot.error = now, error
        self._recorder.fail(slot, now, error)

    def _succeed(self, now: float) -> None:
        slot = self.slot
        if slot.answered is None and not self.state.run.over:
            slot.answered, slot.lost = now, self._clock.lost(slot.due, now)
            self._success = self._recorder.succeed(slot, now, self._size)

    def _judge_gap(self, now: float) -> None:
        if self.slot.answered is None:
            return
        job = self._context.job
        gap, silence = (
            now - t - self._clock.lost(t, now) for t in (self._event_at, self._heard_at)
        )
        if now >= 0:
            figures = self._context.streams[self._route]
            figures.longest_gap = max(figures.longest_gap, gap)
        if job.max_gap and gap > job.max_gap:
            self.fail(NoAnswer(f"the stream had no event for over {job.max_gap:g} s"))
        elif not job.max_gap and silence > job.timeout:
            self.fail(NoAnswer(f"the stream was silent for {job.timeout:g} s; see --max-gap"))

    def _count_open(self, change: int) -> None:
        self.state.pool.following_streams += change
        self._context.open[self._route] += change
        figures = self._context.streams[self._route]
        figures.most_open = max(figures.most_open, self._context.open[self._route])
