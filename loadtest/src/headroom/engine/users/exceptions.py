"""Decides whose fault it is when a user's code raises."""

from headroom.engine.http.sizes import TooLarge
from headroom.engine.recorder import Recorder
from headroom.engine.users import locustfile
from headroom.engine.users.state import UserState

_ADVICE = {
    401: "check the credentials that it is given, with -H or in the locustfile",
    403: "check that the credentials allow that request",
}


def fatal_problem(state: UserState, error: BaseException, recorder: Recorder) -> str | None:
    """Why the run cannot go on. If it can, the error is noted or counted."""
    name = state.pool.user_class.__name__
    if isinstance(error, TooLarge):
        return f"{state.route}: {error}, which is headroom's limit; read it with stream=True"
    explained = locustfile.explain(error, state.reply)
    raised = f"{name} raised {explained}"
    if not (failed_slot := state.failed_slot):
        if state.redirect:
            return f"{state.redirect}, and then {raised}; check the address and the login"
        return f"{raised}; if the service's replies are as intended, fix the locustfile"
    story = f"{failed_slot.route} failed with {recorder.in_words(failed_slot)}, and then {raised}"
    if not state.has_begun and not state.saw_outage:
        return f"{story}; {_ADVICE.get(failed_slot.status, 'that request must succeed first')}"
    if state.has_begun and not state.has_excuse:
        # It may follow from that failure, or it may be a check that the service did not pass.
        recorder.own_event(f"TASK {name}", 0, explained)
    state.has_excuse = False
    recorder.note("task_raised", story)
    return None
