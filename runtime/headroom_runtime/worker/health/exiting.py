"""Python waits for the app's threads and child processes when it exits. This limits the wait."""

import atexit
import signal
import sys
import threading
import time
from collections.abc import Collection

from headroom_runtime.worker.health.watchdog import report

# Even when the time is up, the idle threads of a pool need a moment to end.
LEAST_WAIT = 0.3


def cancel_alarm_at_exit() -> None:
    """Call before the app is imported, so that it runs last. A later alarm would be fatal."""
    atexit.register(signal.setitimer, signal.ITIMER_REAL, 0)


def limit_exit(deadline: float, left_behind: Collection[int] = ()) -> None:
    """It does not wait for the threads in `left_behind`."""
    reported: set[str] = set()
    joining_threads = True

    def name_once(job: str) -> None:
        if job not in reported:
            reported.add(job)
            report("warning", f"GRACEFUL_TIMEOUT is over; cutting off {job}")

    def cut_off(*_: object) -> None:
        is_due = time.time() >= deadline
        if is_due and (multiprocessing := sys.modules.get("multiprocessing")):
            for child in multiprocessing.active_children():
                if not child.daemon:
                    name_once(f"the process {child.name}")
                    child.kill()
        threads = [
            thread
            for thread in threading.enumerate()
            if not thread.daemon and thread is not threading.main_thread()
        ]
        awaited = [thread for thread in threads if thread.ident not in left_behind]
        if threads and joining_threads and (is_due or not awaited):
            for thread in awaited:
                name_once(f"the thread {thread.name}")
            sys.unraisablehook = lambda _: None  # Python would print the next line's exception
            raise SystemExit  # ends the wait, as Ctrl-C would; `atexit` handlers still run

    @atexit.register  # the last to be registered runs first
    def threads_are_done() -> None:
        nonlocal joining_threads
        joining_threads = False

    signal.signal(signal.SIGALRM, cut_off)
    first_look = LEAST_WAIT if left_behind else max(deadline - time.time(), LEAST_WAIT)
    signal.setitimer(signal.ITIMER_REAL, first_look, 0.1)
