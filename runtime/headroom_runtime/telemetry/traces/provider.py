"""Start and stop the SDK in one process. Its thread would not survive gunicorn's fork."""

import logging
import os
import threading
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from opentelemetry import trace

from headroom_runtime.telemetry.heap import instances

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

log = logging.getLogger("worker")

# With the app's own shutdown code, this must fit in the plan's SHUTDOWN_CODE_TIME.
FLUSH_TIME = 2.0
# Encoding a batch holds the event loop, for about 20 ms at the SDK's default of 512 spans.
BATCH_SIZE = 128
# A request's trace gets the id that nginx has logged for it.
next_trace_id: ContextVar[int] = ContextVar("next_trace_id", default=0)


def start(service_name: str) -> "TracerProvider | None":
    """Call once the app is loaded. None if it has set up OpenTelemetry itself."""
    _note_trace_ids()
    if _app_has_its_own():
        return None

    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import SpanLimits, TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

    from headroom_runtime.telemetry.traces.errors import RedactingProcessor

    class Ids(RandomIdGenerator):
        def generate_trace_id(self) -> int:
            return next_trace_id.get() or super().generate_trace_id()

    def unless_set(name: str, default: int) -> int | None:
        return None if os.environ.get(name) else default

    is_named = "service.name" in OTELResourceDetector().detect().attributes
    provider = TracerProvider(
        resource=Resource.create({} if is_named else {"service.name": service_name}),
        id_generator=Ids(),
        # The queue counts spans, so without this it would not bound their memory.
        span_limits=SpanLimits(
            max_attribute_length=unless_set("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", 4096)
        ),
        shutdown_on_exit=False,  # which would wait 30 s for a collector that hangs
    )
    queue_size = int(os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") or BATCH_SIZE)
    batch = unless_set("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", min(BATCH_SIZE, queue_size))
    provider.add_span_processor(RedactingProcessor())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_export_batch_size=batch))
    trace.set_tracer_provider(provider)
    return provider


def flush(provider: "TracerProvider") -> None:
    sender = threading.Thread(target=provider.shutdown, daemon=True)
    sender.start()
    sender.join(FLUSH_TIME)
    if sender.is_alive():
        log.warning("the last spans are lost, as the collector took over %g s", FLUSH_TIME)


def _app_has_its_own() -> bool:
    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return True
    # One that is given to the framework alone is not the global one.
    return bool(
        instances("opentelemetry.sdk.trace", "TracerProvider")
        or instances("opentelemetry.sdk.metrics", "MeterProvider")
    )


def _note_trace_ids() -> None:
    """On each log record, where the JSON formatter looks for one."""
    make_record = logging.getLogRecordFactory()

    def make_traced_record(*args: Any, **options: Any) -> logging.LogRecord:
        record, context = make_record(*args, **options), trace.get_current_span().get_span_context()
        if context.is_valid:
            record._trace_id = trace.format_trace_id(context.trace_id)
        return record

    logging.setLogRecordFactory(make_traced_record)
