"""Tell the ledger when a request's greenlets run."""

from contextvars import Context
from typing import Any

from gevent import Greenlet, getcurrent
from greenlet import gettrace, settrace  # type: ignore[import-untyped]

from headroom_runtime.telemetry.costs import stacks
from headroom_runtime.telemetry.costs.accounts import Account, Ledger, Runner, active, current


class GreenletMeter:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.is_tracing = ledger, False
        self.other_tracer: Any = None
        Greenlet.add_spawn_callback(_inherit)

    def measure(self, account: Account) -> None:
        """From now on, this greenlet works for the account."""
        if not self.is_tracing:
            self.is_tracing, self.other_tracer = True, settrace(self._trace)
        current.set(runner := _runner(account, None, getcurrent()))
        self.ledger.switch_to(runner)

    def _trace(self, event: str, greenlets: Any) -> None:
        """greenlet calls it in the one that is about to run."""
        if (runner := current.get()) or self.ledger.running:
            self.ledger.switch_to(runner)
        if self.other_tracer:
            self.other_tracer(event, greenlets)
        # A tracer that came later calls ours, which must then stay.
        if not self.ledger.open_accounts and gettrace() == self._trace:
            settrace(self.other_tracer)
            self.is_tracing = False


def _runner(account: Account, parent: Runner | None, greenlet: Any) -> Runner:
    return Runner(account, parent, lambda: stacks.ending_at(greenlet.gr_frame))


def _inherit(child: Any) -> None:
    if parent := active():
        child.gr_context = child.gr_context or Context()
        child.gr_context.run(current.set, _runner(parent.account, parent, child))
