"""What the two apps of streams share."""

import itertools
import time


def script(query):
    """The steps of a stream: a number is a pause, and text is written."""
    if "comment" in query:
        yield ": hello\n\n"
    yield float(query.get("think", 0))
    count = int(query.get("count", 0))
    for index in range(count) if count else itertools.count():
        yield f"data: {index}\n\n"
        yield float(query.get("gap", 0))
    if "fail" in query:
        raise RuntimeError("mid-stream")


def play(steps):
    for step in steps:
        if isinstance(step, str):
            yield step
        else:
            time.sleep(step)
