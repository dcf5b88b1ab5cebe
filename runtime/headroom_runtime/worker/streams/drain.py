"""How much of a drain an event stream is given. Pure.

Nothing says whether a stream will end, so this tells answers and downloads from subscriptions.
"""

from headroom_runtime.worker.proxy.event_stream import LONGEST_ANSWER, Stream

SLOWEST_DOWNLOAD = 16_000  # bytes a second
TIMES_THE_LONGEST_FINISHED = 2
SHARE_FOR_A_SUBSCRIPTION = 1 / 3


def share_of_drain(stream: Stream, now: float, method: str, longest_finished: float) -> float:
    """Of GRACEFUL_TIMEOUT. `longest_finished` is of the streams that its route has ended."""
    age = now - stream.began
    if stream.size > SLOWEST_DOWNLOAD * age:
        return 1
    if age > LONGEST_ANSWER:
        return 0
    if method != "GET":  # its client cannot safely ask again
        return 1
    is_like_an_answer = age < TIMES_THE_LONGEST_FINISHED * longest_finished
    return 1 if is_like_an_answer else SHARE_FOR_A_SUBSCRIPTION
