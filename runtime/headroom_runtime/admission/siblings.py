"""Workers tell each other which queues are overloaded.

nginx sends the excess to the worker that refuses it. The others would keep their long queues, and
serve every request late, without ever reaching the limit.
"""

from typing import Any

from headroom_runtime.admission.limits import Limits, mark_of
from headroom_runtime.admission.loop_queue import LoopQueue
from headroom_runtime.admission.policy.shedder import Shedder
from headroom_runtime.admission.pools import all_pools

NEWS_FOR = 0.3  # a few beats, and far less than the time between trials


def share_overload(limits: Limits, loop: LoopQueue[Any]) -> None:
    """Call on every beat."""
    news = _compare(limits, "", loop.shedder, loop.clock())
    for pool in all_pools():
        with pool.lock:
            for route, lane in pool.queue.lanes.items() if pool.queue.queueing else ():
                news += _compare(limits, f"{pool.reason} {route}", lane.shedder, pool.queue.clock())
    if news != limits.overloaded:
        limits.overloaded = news
        limits.publish()


def _compare(limits: Limits, name: str, shedder: Shedder[Any], now: float) -> list[bytes]:
    """Gives the queue's mark, if there is news of it."""
    if shedder.waiting and not shedder.is_shedding and limits.shared.count(mark_of("queue", name)):
        shedder.follow(now)
    return [mark_of("queue", name)] if now - shedder.overloaded_at < NEWS_FOR else []
