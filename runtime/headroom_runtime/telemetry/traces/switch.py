"""Whether the standard OTEL_* settings ask for traces. It imports nothing of OpenTelemetry."""

import re
from collections.abc import Mapping
from importlib.util import find_spec


def _setting(environ: Mapping[str, str], name: str) -> tuple[str, str]:
    """The one for traces beats the general one."""
    names = (f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}")
    return next(((each, environ[each]) for each in names if environ.get(each)), ("", ""))


def _is_asked_for(environ: Mapping[str, str]) -> bool:
    return (
        bool(_setting(environ, "ENDPOINT")[1])
        and environ.get("OTEL_SDK_DISABLED", "").strip().lower() != "true"
        and "otlp" in (environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower()
    )


def obstacle(environ: Mapping[str, str]) -> str | None:
    """Only worth a warning, as the settings may be meant for an exporter of the app's own."""
    if not _is_asked_for(environ):
        return None
    name, url = _setting(environ, "ENDPOINT")
    protocol_name, protocol = _setting(environ, "PROTOCOL")
    if protocol and protocol != "http/protobuf":
        cause = f"{protocol_name} is not http/protobuf; unset it, and use the collector's port 4318"
    elif not re.fullmatch(r"https?://[^\s/]+\S*", url):
        cause = f"{name} is not a URL; write it like http://collector:4318"
    elif not _is_installed("opentelemetry.exporter.otlp.proto.http"):
        cause = "its exporter is missing; run `uv add opentelemetry-exporter-otlp-proto-http`"
    else:
        return None
    return f"the runtime sends no traces, as {cause}"


def is_on(environ: Mapping[str, str]) -> bool:
    return _is_asked_for(environ) and not obstacle(environ)


def _is_installed(module: str) -> bool:
    try:
        return bool(find_spec(module))
    except ModuleNotFoundError:
        return False
