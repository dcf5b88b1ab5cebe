"""Keep settings' values out of what the libraries that read them say in the log."""

import logging
import re

# pydantic shortens a value to about 50 characters. A quote ends the JSON string that holds it.
_PYDANTIC_INPUT = re.compile(r'input_value=(?:[^"\\]|\\.){0,400}?, (?=input_type=)')
# requests, which sends the spans, quotes a header that it refuses, up to the end of the line.
_REFUSED_HEADER = re.compile(r'in header value: (?:[^"\\]|\\[^n])*')


def without_inputs(json_line: str) -> str:
    """A validation error shows its input, which for one missing setting is all the others."""
    return _REFUSED_HEADER.sub("in a header's value", _PYDANTIC_INPUT.sub("", json_line))


def hide_otel_headers() -> None:
    """The SDK logs an entry that it cannot parse, and these hold the collector's key."""
    logging.getLogger("opentelemetry.util.re").addFilter(_without_the_entry)


def _without_the_entry(record: logging.LogRecord) -> bool:
    record.msg = "an entry of OTEL_EXPORTER_OTLP_HEADERS is ignored; write each as name=value"
    record.args = ()
    return True
