"""Reads an event stream as a visitor would."""

from typing import Any

import gevent


def listen(reply: Any, seconds: float) -> None:
    """Hangs up after this long, if the stream has not ended. The request needs `stream=True`."""
    if not 200 <= reply.status_code < 300:
        return
    try:
        with gevent.Timeout(seconds, False):
            reply.read(1)  # a larger read waits until it is full
            while reply.read(2**16):
                pass
    except OSError:  # headroom has counted it as the request's failure
        pass
    finally:
        reply.release()
