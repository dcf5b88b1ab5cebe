"""Keep values out of the errors that the app's own spans record."""

import sys
import traceback
from typing import Any

from opentelemetry.sdk.trace import Span, SpanProcessor
from opentelemetry.trace import Status, StatusCode

from headroom_runtime.redaction.messages import without_values


class RedactedSpan(Span):
    def record_exception(
        self, exception: BaseException, attributes: Any = None, *args: Any, **options: Any
    ) -> None:
        texts = {
            "exception.message": str(exception),
            "exception.stacktrace": "".join(traceback.format_exception(exception)),
        }
        safe = {name: without_values(text, exception) for name, text in texts.items()}
        super().record_exception(exception, {**safe, **(attributes or {})}, *args, **options)

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        if isinstance(status, Status):
            description, status = status.description, status.status_code
        super().set_status(status, description and without_values(description, sys.exception()))


class RedactingProcessor(SpanProcessor):
    def on_start(self, span: Span, parent_context: object = None) -> None:
        span.__class__ = RedactedSpan  # the SDK has no other way to choose a span's class
