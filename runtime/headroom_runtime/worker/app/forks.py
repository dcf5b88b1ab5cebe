"""A process that the app forks is a copy of the worker. This stops it from acting as one."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)

log = logging.getLogger("worker")


def in_each_child(reset: Callable[[], None]) -> None:
    """A stop signal waits until `reset` has run. Python drops one that reaches a child sooner."""
    masks: dict[int, Iterable[int]] = {}

    def hold() -> None:
        masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, masks.pop(threading.get_ident()))

    os.register_at_fork(after_in_child=reset)
    os.register_at_fork(after_in_child=_log_errors_of_processes)
    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=release)


def _log_errors_of_processes() -> None:
    """multiprocessing prints past the formatter, which keeps secrets out of a traceback."""
    if not (module := sys.modules.get("multiprocessing.process")):
        return
    run = module.BaseProcess.run

    def run_and_log(process: Any) -> None:
        try:
            run(process)
        except Exception:
            log.exception("the process %s failed", process.name)
            sys.exit(1)

    module.BaseProcess.run = run_and_log


def detach(sockets: Iterable[Any]) -> None:
    """While a child held the worker's sockets open, nginx would not learn that it had died."""
    # They are replaced, not closed, as objects that own their numbers live on in the child.
    nothing = os.open(os.devnull, os.O_RDWR)
    for sock in sockets:
        if sock and sock.fileno() >= 0:
            os.dup2(nothing, sock.fileno(), inheritable=False)
    os.close(nothing)
    signal.set_wakeup_fd(-1)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)  # or `Process.terminate()` would do nothing


def end_child(error: BaseException | None) -> NoReturn:
    if isinstance(error, SystemExit) and isinstance(error.code or 0, int):
        os._exit(int(error.code or 0))
    if error:
        log.error("a forked child failed", exc_info=error)
    os._exit(1 if error else 0)
