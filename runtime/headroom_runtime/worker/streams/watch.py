"""Keep nginx waiting for a quiet event stream, and cut the streams whose time is up.

nginx fixes its timeout before it knows what kind of reply will come. So the worker keeps the time.
"""

import logging
import os
from contextlib import suppress
from math import inf
from time import time
from typing import cast

from headroom_runtime.telemetry.metrics.files import WEBSOCKETS
from headroom_runtime.worker.proxy.event_stream import Stream
from headroom_runtime.worker.request import Request
from headroom_runtime.worker.state import State
from headroom_runtime.worker.streams.drain import share_of_drain

log = logging.getLogger("worker")

# The status under which a cut is logged and counted, and its cause. To end a subscription for a
# deploy is no failure, so it has nginx's code for a connection that the server chose to close.
CAUSES = {
    444: "this worker is stopping, so its client should reconnect",
    502: "GRACEFUL_TIMEOUT is over",
    504: "it sent nothing for STREAM_TIMEOUT",
}
# At the deadline nginx would cut a reply itself, and log it as a success.
AHEAD_OF_NGINX = 0.3
TIME_TO_MOVE_TRAFFIC = 1.0  # so that a client that reconnects does not come back here
TIME_FOR_A_HANDSHAKE = 1.0
TIME_TO_NOTICE = 2.0  # for a handler, from the end of its stream until it is interrupted


class StreamWatch:
    def __init__(self, state: State) -> None:
        self.state, self.plan = state, state.plan
        self.pipe = os.open(state.run.log_pipe, os.O_RDWR | os.O_NONBLOCK)
        self.ended: dict[Request, float] = {}  # by a drain, and when
        self.drained = -inf  # how much of GRACEFUL_TIMEOUT has gone

    def beat(self, deadline: float | None) -> None:
        """`deadline` is that of a drain."""
        now, requests = time(), cast(list[Request], list(self.state.limits.running))
        self.drained = now - deadline + self.plan.graceful_timeout if deadline else -inf
        for request in requests:
            if request.stream and request.sending.acquire(blocking=False):
                try:
                    self._tend(request, now)
                finally:
                    request.sending.release()
            elif request.stream:  # it is waiting for a slow client
                request.stream.active_at = now
        if self.plan.worker_model:  # under ASGI they are not among the requests
            routes = [each.route() for each in requests if each.is_websocket]  # Flask forgets it
            self.state.metrics.set_gauge(WEBSOCKETS, len(routes))
        if deadline and now > deadline - AHEAD_OF_NGINX:
            for request in requests:
                if request.is_head_sent:
                    self._cut(request, 502)
        if self.drained > TIME_TO_MOVE_TRAFFIC:
            self._end_handlers(requests, now)

    def _tend(self, request: Request, now: float) -> None:
        stream = request.stream
        if not stream or request.is_whole or request.stage != "streaming":
            return
        if self._is_out_of_time(request, stream, now):
            self.ended.setdefault(request, now)
            self._cut(request, 444)
        elif request.disconnected:
            return
        elif now - stream.active_at > self.plan.stream_timeout:
            self._cut(request, 504)
        elif now - (request.written_at or request.arrived) > self.plan.stream_heartbeat:
            request.keep_nginx_waiting()

    def _is_out_of_time(self, request: Request, stream: Stream, now: float) -> bool:
        if self.drained < TIME_TO_MOVE_TRAFFIC:
            return False
        longest = self.state.longest_answers.get(request.name(), 0)
        share = share_of_drain(stream, now, request.method, longest)
        return share < 1 and self.drained > share * self.plan.graceful_timeout

    def _cut(self, request: Request, status: int) -> None:
        if request.is_whole or not (request.must_be_counted and request.has_client()):
            return
        request.must_be_counted, request.status = False, status
        request_id = request.header("x-request-id")
        level = logging.INFO if status == 444 else logging.WARNING
        message = "cutting off the reply to %s %s: %s"
        log.log(level, message, *request.name(), CAUSES[status], extra={"request_id": request_id})
        with suppress(BlockingIOError):  # in nginx's pipe, so `serve` reads it before nginx's lines
            os.write(self.pipe, f"headroom-cut {status} {request_id}\n".encode())
        request.cut()

    def _end_handlers(self, requests: list[Request], now: float) -> None:
        """One that waits for its next event would never learn that its stream has ended."""
        for request in requests:
            is_open = request.is_websocket and now - request.arrived > TIME_FOR_A_HANDSHAKE
            if is_open and request not in self.ended:
                self.ended[request] = now
                request.cut()
            has_had_time = now - self.ended.get(request, now) > TIME_TO_NOTICE
            if has_had_time and request.stage != "replied" and not request.is_interrupted:
                request.is_interrupted = request.disconnected = True
                request.interrupt()
