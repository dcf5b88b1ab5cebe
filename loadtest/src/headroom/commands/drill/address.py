"""Makes sure that the load reaches the replicas. Otherwise a drill passes whatever it does."""

import secrets

from headroom.commands.drill.state import DrillState
from headroom.errors import CannotRun
from headroom.load.generator import Measurement
from headroom.options import interrupt
from headroom.result import Note
from headroom.targets import gauges

_BLIND = (
    "the replicas' request counts could not be read, so their shares are unknown; "
    "that needs permission to exec in them, and METRICS_BIND"
)
_RATE = 5


def refuse_stray_load(drill: DrillState) -> list[Note]:
    """Looks for marked requests in the logs. Counters prove it only if nobody else is sending."""
    target, marker = drill.target, f"headroom-{secrets.token_hex(8)}"

    def count() -> float | None:
        counts = gauges.requests(target, drill.replicas)
        return None if counts is None else sum(counts.values())

    def send() -> Measurement:
        run = drill.load.run(_RATE, 0, 1, headers={"X-Request-ID": marker})
        interrupt.pause(0.3)  # for the logs
        return run

    drill.progress.say("checking that the address leads to the replicas")
    at_first = count()
    run = send()
    if gauges.have_logged(target, drill.replicas, marker):
        return [Note("shares_unknown", _BLIND)] if at_first is None else []
    if (idle_since := count()) is None:
        raise CannotRun(
            f"cannot confirm that {run.url} leads to {target.name}: no replica logged those "
            "requests, and their counters cannot be read; turn ACCESS_LOG on and let X-Request-ID "
            "through, or set METRICS_BIND and allow exec in the replicas"
        )
    if not run.ledger.total.latency.total and idle_since == at_first:
        why = "".join(f" ({error.message})" for error in run.ledger.errors()[:1])
        raise CannotRun(
            f"every request to {run.url} failed{why}, and none reached {target.name}; "
            "give an address of that deployment"
        )
    if idle_since != at_first:
        interrupt.pause(2)
        if count() == idle_since:
            answered = send().ledger.total.latency.total
            if (count() or 0) - idle_since >= max(answered, 1):
                return []
        raise CannotRun(
            f"{run.url} answers, but no replica of {target.name} logged those requests, and their "
            "counters show other traffic; give an address of that deployment, or if this is one, "
            "turn ACCESS_LOG on and let X-Request-ID through to it"
        )
    raise CannotRun(
        f"{run.url} answers, but no replica of {target.name} ran those requests; "
        "give an address of that deployment, and a path that is not a probe"
    )
