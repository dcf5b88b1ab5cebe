"""Decides whose fault it is when a user's code raises."""

from headroom.engine.http.sizes import TooLarge
from headroom.engine.recorder import Recorder
from headroom.engine.users import locustfile
from headroom.engine.users.pool import Seat

_MEND = {
    401: "check the credentials that it is given, with -H or in the locustfile",
    403: "check that the credentials allow that request",
}


def fatal_problem(seat: Seat, error: BaseException, recorder: Recorder) -> str | None:
    """Why the run cannot go on. If it can, the error is noted or counted."""
    name = seat.pool.user_class.__name__
    if isinstance(error, TooLarge):
        return f"{seat.route}: {error}, which is headroom's limit; read it with stream=True"
    explained = locustfile.explain(error, seat.reply)
    raised = f"{name} raised {explained}"
    if not (setback := seat.setback):
        if seat.redirect:
            return f"{seat.redirect}, and then {raised}; check the address and the login"
        return f"{raised}; if the service's replies are as intended, fix the locustfile"
    story = f"{setback.route} failed with {recorder.in_words(setback)}, and then {raised}"
    if not seat.has_begun and not seat.saw_outage:
        return f"{story}; {_MEND.get(setback.status, 'that request must succeed first')}"
    if seat.has_begun and not seat.has_excuse:
        # It may follow from that failure, or it may be a check that the service did not pass.
        recorder.own_event(f"TASK {name}", 0, explained)
    seat.has_excuse = False
    recorder.note("task_raised", story)
    return None
