"""Python waits for the app's threads and child processes when it exits. This limits the wait."""

import atexit
import signal
import sys
import threading
import time

from headroom_runtime.worker.health.watchdog import report

# Even when the time is up, the idle threads of a pool need a moment to end.
LEAST_WAIT = 0.3


def cancel_alarm_at_exit() -> None:
    """Call before the app is imported, so that it runs last. A later alarm would be fatal."""
    atexit.register(signal.setitimer, signal.ITIMER_REAL, 0)


def limit_exit(deadline: float) -> None:
    reported: set[str] = set()
    joining_threads = True

    def name_once(job: str) -> None:
        if job not in reported:
            reported.add(job)
            report("warning", f"GRACEFUL_TIMEOUT is over; cutting off {job}")

    def cut_off(*_: object) -> None:
        if multiprocessing := sys.modules.get("multiprocessing"):
            for child in multiprocessing.active_children():
                if not child.daemon:
                    name_once(f"the process {child.name}")
                    child.kill()
        threads = [
            thread
            for thread in threading.enumerate()
            if not thread.daemon and thread is not threading.main_thread()
        ]
        if threads and joining_threads:
            for thread in threads:
                name_once(f"the thread {thread.name}")
            sys.unraisablehook = lambda _: None  # Python would print the next line's exception
            raise SystemExit  # ends the wait, as Ctrl-C would; `atexit` handlers still run

    @atexit.register  # the last to be registered runs first
    def threads_are_done() -> None:
        nonlocal joining_threads
        joining_threads = False

    signal.signal(signal.SIGALRM, cut_off)
    signal.setitimer(signal.ITIMER_REAL, max(deadline - time.time(), LEAST_WAIT), 0.1)
