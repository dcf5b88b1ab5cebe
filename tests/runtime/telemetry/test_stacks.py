"""What is read from a frame's code."""

import sys

from headroom_runtime.telemetry.costs import stacks


def test_a_comprehension_or_a_lambda_is_named_after_its_function():
    def report():
        return [*(sys._getframe().f_code for _ in "x"), (lambda: 0).__code__]

    assert [stacks.function_name(code) for code in report()] == ["report", "report"]
    assert stacks.function_name(compile("", "shop.py", "exec")) == "<module>"


def test_a_line_shows_the_lock_that_it_waits_for():
    seen = []

    class Lock:
        def acquire(self):
            caller = sys._getframe(1)
            seen.append(stacks.names_on_line(caller.f_code, caller.f_lasti))

        __enter__ = acquire

        def __exit__(self, *_):
            pass

    lock = Lock()
    lock.acquire()
    with lock:
        wait = lock.acquire
        wait()

    assert [names & {"acquire", "__enter__"} for names in seen] == [
        {"acquire"},
        {"__enter__"},
        set(),
    ]
