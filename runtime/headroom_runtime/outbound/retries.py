"""Which failed calls are sent again, and when. Pure."""

from random import Random
from threading import Lock

import httpx2

CALLS_FOR_A_RETRY = 12  # not 10, which leaves room in a tenth for those that were saved
MOST_SAVED = 3  # retries, for when a few connections break together
MOST_RETRIES = 2  # of one call
FIRST_PAUSE = 0.1
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout)
# Not a timeout: a service that is slow is still working on the first call.
BROKEN_OFF = (httpx2.NetworkError, httpx2.RemoteProtocolError)

Outcome = httpx2.Response | BaseException


def is_safe(request: httpx2.Request, outcome: Outcome) -> bool:
    if not isinstance(request.stream, httpx2.ByteStream):  # a file or a generator is used up
        return False
    if isinstance(outcome, NEVER_SENT):
        return outcome.request is request  # and not a redirect, which follows a reply
    if request.method not in SAFE_METHODS:
        return False
    if isinstance(outcome, httpx2.Response):
        return outcome.status_code in (502, 503, 504) and "Retry-After" not in outcome.headers
    return isinstance(outcome, BROKEN_OFF)


class Budget:
    """Calls earn retries before any is spent, so a host never gets over 1.1 times the calls."""

    def __init__(self) -> None:
        self._earned, self._lock, self._random = 0, Lock(), Random()

    def earn(self) -> None:
        with self._lock:
            self._earned = min(self._earned + 1, MOST_SAVED * CALLS_FOR_A_RETRY)

    def pause(self, retries: int, time_left: float) -> float | None:
        """How long to wait before another try, after so many. None if there is to be none."""
        pause = self._random.uniform(0, FIRST_PAUSE * 2**retries)
        with self._lock:
            if retries >= MOST_RETRIES or self._earned < CALLS_FOR_A_RETRY or time_left < 2 * pause:
                return None
            self._earned -= CALLS_FOR_A_RETRY
        return pause
