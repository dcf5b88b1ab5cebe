"""A process that the app forks is a copy of the worker. This stops it from acting as one."""

import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterable
from typing import NoReturn

in_child = False


def guard(sockets: Callable[[], Iterable[int]], abandon_loop: Callable[[], None]) -> None:
    def detach() -> None:
        global in_child
        if in_child:
            return
        in_child = True
        # While a child held these open, nginx would not learn that the worker had died.
        # They are replaced, not closed, as objects that own their numbers live on in the child.
        nothing = os.open(os.devnull, os.O_RDWR)
        for number in sockets():
            if number >= 0:
                os.dup2(nothing, number, inheritable=False)
        os.close(nothing)
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, signal.SIG_DFL)  # or `Process.terminate()` would do nothing
        abandon_loop()

    os.register_at_fork(after_in_child=detach)


def end_child(error: BaseException | None) -> NoReturn:
    """For a child that comes back out of the handler that forked it."""
    if isinstance(error, SystemExit) and isinstance(error.code or 0, int):
        os._exit(int(error.code or 0))
    if error:
        traceback.print_exception(error, file=sys.stderr)
    os._exit(1 if error else 0)
