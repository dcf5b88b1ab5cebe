"""What the benchmark routes do, whatever the framework."""

import time

HELLO = {"message": "Hello, World!"}


def burn_cpu(seconds: float) -> None:
    # CPU time, so that a worker that was descheduled has not worked meanwhile.
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
