"""Tell the accounts when a WSGI request's greenlets run."""

from collections.abc import Callable
from contextvars import Context
from typing import Any

from gevent import Greenlet, getcurrent
from greenlet import gettrace, settrace  # type: ignore[import-untyped]

from headroom_runtime.telemetry.costs import accounts, stacks
from headroom_runtime.telemetry.costs.accounts import Account, Strand, current

_is_tracing = False
_other_tracer: Any = None


def _trace(event: str, greenlets: Any) -> None:
    """greenlet calls it in the one that is about to run."""
    if (strand := current.get()) or accounts.running:
        accounts.switch_to(strand)
    if _other_tracer:
        _other_tracer(event, greenlets)


def _strand(account: Account, parent: Strand | None, greenlet: Any) -> Strand:
    return Strand(account, parent, lambda: stacks.ending_at(greenlet.gr_frame))


def _inherit(child: Any) -> None:
    if parent := accounts.active():
        child.gr_context = child.gr_context or Context()
        child.gr_context.run(current.set, _strand(parent.account, parent, child))


def install() -> None:
    Greenlet.add_spawn_callback(_inherit)


def begin(name: Callable[[], tuple[str, str]], weight: float, queued: float) -> Account:
    global _is_tracing, _other_tracer
    if not _is_tracing:
        _is_tracing, _other_tracer = True, settrace(_trace)
    account = accounts.open_account(name, weight, queued)
    current.set(strand := _strand(account, None, getcurrent()))
    accounts.switch_to(strand)
    return account


def end(account: Account) -> None:
    global _is_tracing
    accounts.close(account)
    # A tracer that came later calls ours, which must then stay.
    if not accounts.open_accounts and gettrace() is _trace:
        settrace(_other_tracer)
        _is_tracing = False
