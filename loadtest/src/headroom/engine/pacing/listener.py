"""Hears every `request` event first, since a later listener may keep it from the rest."""

from collections.abc import Callable
from typing import Any

import locust
from locust.exception import CatchResponseError

from headroom.engine.http import replies
from headroom.engine.pacing.outcomes import OFF_THE_TIMETABLE, TICKET
from headroom.engine.pacing.run import Run
from headroom.engine.users.state import current_state


class Listener:
    """Make it before the locustfile is imported."""

    def __init__(self, between_runs: Callable[[str, str], None]) -> None:
        self.run: Run | None = None
        self._between_runs = between_runs
        self._errors_heard = 0
        events: Any = locust.events
        events.request.add_listener(self._on_request)

    def on_logged_error(self, method: str, name: str, error: Any) -> None:
        """A locustfile may write to the statistics itself, with no event."""
        if self._errors_heard:
            self._errors_heard -= 1
        else:
            self._on_own_event(f"{method} {name}", None, error or "failed", None)

    def _on_request(
        self,
        request_type: object = "",
        name: object = "",
        response_time: float | None = None,
        response_length: int | None = None,
        exception: Any = None,
        response: Any = None,
        context: Any = None,
        **_: object,
    ) -> None:
        if exception:
            self._errors_heard += 1
        ticket = context.get(TICKET) if type(context) is dict else None
        if self.run and ticket == OFF_THE_TIMETABLE:
            route = f"{request_type} {name}"
            self.run.report_unpaced(route, response_time or 0, response, exception)
        elif self.run and ticket is not None:
            self.run.outcomes.report(ticket, response, exception, response_length or 0)
            return
        # What a user sends off the timetable is not judged, unless the locustfile marks it.
        if ticket is None or isinstance(exception, CatchResponseError):
            self._on_own_event(f"{request_type} {name}", response_time, exception, response)

    def _on_own_event(self, name: str, ms: float | None, error: object, reply: Any) -> None:
        why, state = None, current_state()
        if error:
            is_plain = isinstance(error, str | CatchResponseError)
            why = str(error) if is_plain else f"{type(error).__name__}: {error}"
            why = replies.quoted(why, state.reply if state and reply is None else reply)
        if self.run and not self.run.closed:
            if not (state and state.paced and self.run.is_warming_up):
                self.run.recorder.own_event(name, ms or 0, why)
        elif why:
            self._between_runs(name, why)
