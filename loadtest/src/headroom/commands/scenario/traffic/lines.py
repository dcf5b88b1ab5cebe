"""Finds the request in one line of a log or of metrics. Pure."""

import json
import re
from typing import Any, NamedTuple

from prometheus_client.parser import text_string_to_metric_families

METRIC = "http_request_duration_seconds_count{"
UNREADABLE = "unreadable"
NO_REQUEST = "not about a request"
_REQUEST = r'"(?:\x1b\[[\d;]*m)*([A-Z]+) (\S+) HTTP/[\d.]+(?:\x1b\[0m)?"'
# nginx's and Apache's, which Traefik, gunicorn, uvicorn and Envoy follow.
_COMMON = re.compile(_REQUEST + r" (?:\x1b\[\d+m)?(\d{3})\b")
# An AWS load balancer's statuses come first.
_ALB = re.compile(r" (\d{3}) (?:\d{3}|-) \d+ \d+ " + _REQUEST)
_TEXT_OF_A_PROGRAM = re.compile(
    r"\b(DEBUG|INFO|WARN(ING)?|ERROR|CRITICAL)\b|\[(notice|info|warn|error|crit)\]"
    r"|^(#|\s|Traceback)|^[a-z_:]+(\{.*\})? [-+.\deE]+$"
)
# The keys of the method, the target and the status: Caddy's, Traefik's, nginx's and Google's.
_KEYS = (
    ("request.method", "request.uri", "status"),
    ("RequestMethod", "RequestPath", "DownstreamStatus"),
    ("request_method", "request_uri", "status"),
    ("httpRequest.requestMethod", "httpRequest.requestUrl", "httpRequest.status"),
)


class Request(NamedTuple):
    method: str
    target: str
    status: int
    times: int = 1
    query_names: str = ""
    is_template: bool = False
    hides_query: bool = False
    # An app may log a request that the access log has too.
    is_sure: bool = True


def request_in(line: str) -> Request | str:
    """Or why it has none."""
    try:
        return _request_in(line.rstrip())
    except (ValueError, LookupError, AttributeError, TypeError, OverflowError, RecursionError):
        return UNREADABLE


def _request_in(line: str) -> Request | str:
    if line.startswith(METRIC):
        sample = next(iter(text_string_to_metric_families(line))).samples[0]
        route = re.sub(r"<[^>]*>|\{[^}]*\}", "{}", sample.labels["route"])
        status = int(sample.labels.get("status", 200))
        method, times = sample.labels["method"], int(sample.value)
        return Request(method, route, status, times, is_template=True, hides_query=True)
    if line.endswith("}") and '{"' in line:  # compose and kubectl put a name in front
        return _in_entry(json.loads(line[line.index('{"') :]))
    if found := _COMMON.search(line):
        return Request(found[1], found[2], int(found[3]))
    if found := _ALB.search(line):
        return Request(found[2], found[3], int(found[1]))
    return NO_REQUEST if _TEXT_OF_A_PROGRAM.search(line) and '{"' not in line else UNREADABLE


def _in_entry(entry: dict[str, Any]) -> Request | str:
    if isinstance(entry.get("log"), str):  # as Docker stores a container's output
        return _request_in(entry["log"].rstrip())
    if entry.get("logger") == "access" and "path" in entry:
        more = {"query_names": str(entry.get("query_names", ""))}
        hides = "query_names" not in entry and "?" not in entry["path"]
        return _request(
            entry["method"], entry["path"], entry.get("status"), **more, hides_query=hides
        )
    for keys in _KEYS:
        method, target, status = (_at(entry, key) for key in keys)
        if method and target:
            return _request(method, target, status)
    status = entry.get("status", entry.get("status_code"))
    if found := re.fullmatch(r"([A-Z]+) (\S+) HTTP/[\d.]+", str(entry.get("request"))):
        return _request(found[1], found[2], status)
    target = entry.get("uri") or entry.get("url") or entry.get("path")
    if target and entry.get("method") and (status or "logger" not in entry):
        query = entry.get("args") or entry.get("query") or entry.get("query_string")
        target += f"?{query}" if query and isinstance(query, str) and "?" not in target else ""
        hides = target == entry.get("path") and "?" not in target and query is None
        return _request(entry["method"], target, status, is_sure=False, hides_query=hides)
    if found := _COMMON.search(str(entry.get("message") or entry.get("msg"))):
        return _request(found[1], found[2], found[3], is_sure=False)
    return NO_REQUEST


def _request(method: str, target: str, status: Any, **more: Any) -> Request:
    return Request(method.upper(), target.strip(), 200 if status is None else int(status), **more)


def _at(entry: Any, keys: str) -> Any:
    for key in keys.split("."):
        entry = entry.get(key) if isinstance(entry, dict) else None
    return entry
