"""A request's own span. Most requests are not sampled, and learn that before the SDK is asked."""

import os
import re
import sys
from collections.abc import Mapping
from random import Random
from time import time

from opentelemetry import propagate, trace
from opentelemetry.context import Context, attach
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind

from headroom_runtime.telemetry.metrics.files import UNMATCHED
from headroom_runtime.telemetry.traces.calls import mark_failed, tracer
from headroom_runtime.telemetry.traces.provider import next_trace_id

(_SPAN_KEY,) = trace.set_span_in_context(trace.INVALID_SPAN, Context())
_FRAMEWORKS = ("wsgi", "asgi")  # what OpenTelemetry's packages for each of them build on
_NOT_SAMPLED = re.compile("00-[0-9a-f]{32}-[0-9a-f]{16}-0[02]").fullmatch


def _lowest_left_out() -> str | None:
    """The SDK samples a new trace if its id's last 16 digits are below this. None: ask it."""
    sampler = os.environ.get("OTEL_TRACES_SAMPLER", "").lower()
    if sampler != "parentbased_traceidratio" or os.environ.get("OTEL_PROPAGATORS"):
        return None
    try:
        bound = round(float(os.environ["OTEL_TRACES_SAMPLER_ARG"]) * 2**64)
    except (KeyError, ValueError):
        return None
    return f"{bound:016x}" if bound < 2**64 else None


def is_done_by_the_app() -> bool:
    return any(f"opentelemetry.instrumentation.{name}" in sys.modules for name in _FRAMEWORKS)


class Unsampled(NonRecordingSpan):
    """It works out its ids only if a log line, a call or a span of the app's needs them."""

    _ids: SpanContext | None = None

    def __init__(self, trace_id: str, random: Random) -> None:
        self._trace_id, self._random = trace_id, random

    def get_span_context(self) -> SpanContext:
        if not self._ids:
            span_id = self._random.getrandbits(64) or 1
            self._ids = SpanContext(int(self._trace_id, 16), span_id, False)
        return self._ids

    def __repr__(self) -> str:
        return f"Unsampled({self._trace_id})"


class RequestSpans:
    def __init__(self) -> None:
        self.left_out = _lowest_left_out()
        self.random = Random()  # the app may have seeded the shared one

    def skip(self, new_id: str, traceparent: str) -> bool:
        """If it surely is not sampled, make that known to all that runs for it."""
        if not self.left_out:
            return False
        is_unsampled = _NOT_SAMPLED(traceparent) if traceparent else new_id[16:] >= self.left_out
        if is_unsampled:
            attach(Context({_SPAN_KEY: Unsampled(traceparent[3:35] or new_id, self.random)}))
        return bool(is_unsampled)

    def begin(
        self, new_id: str, method: str, path: str, headers: Mapping[str, str], arrived: float
    ) -> Span:
        """Each request has a Context of its own, so nothing needs detaching."""
        parent = propagate.extract(headers)
        attributes: dict[str, str | float] = {
            "http.request.method": method,
            "url.scheme": headers["x-forwarded-proto"],
            "url.path": path,
            "client.address": headers["x-forwarded-for"],
            "request_id": headers["x-request-id"],
            "queue_time_ms": round(max(time() - arrived, 0) * 1000, 1),
        }
        unset = next_trace_id.set(int(new_id, 16))
        span = tracer.start_span(
            method, parent, SpanKind.SERVER, attributes, start_time=int(arrived * 1e9)
        )
        next_trace_id.reset(unset)
        attach(trace.set_span_in_context(span, parent))
        return span

    def end(self, span: Span, name: tuple[str, str], status: int) -> None:
        method, route = name
        span.update_name(method if route == UNMATCHED else f"{method} {route}")
        if route != UNMATCHED:
            span.set_attribute("http.route", route)
        span.set_attribute("http.response.status_code", status)
        if status >= 500:
            mark_failed(span, str(status))
        span.end()
