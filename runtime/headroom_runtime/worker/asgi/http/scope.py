"""What nginx says of a request, and which route it has reached, for HTTP and WebSockets alike."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from headroom_runtime.config.versions import is_known
from headroom_runtime.logs import request_id
from headroom_runtime.telemetry.metrics.files import UNMATCHED
from headroom_runtime.worker.app import django_routes
from headroom_runtime.worker.proxy import prefix
from headroom_runtime.worker.proxy.protocol import public_address

_NOT_FOR_THE_APP = (b"x-request-token", b"x-request-limit")


def take_forwarded(scope: Any, script_name: str) -> dict[bytes, bytes]:
    """Put what nginx says of the client where the app looks for it. Returns the headers."""
    headers = dict(scope["headers"])
    if b"x-request-token" in headers or b"x-request-limit" in headers:
        scope["headers"] = [each for each in scope["headers"] if each[0] not in _NOT_FOR_THE_APP]
    request_id.set(headers[b"x-request-id"].decode())
    scope["client"] = (headers[b"x-forwarded-for"].decode(), 0)
    scope["scheme"], scope["server"] = _origin(headers[b"x-forwarded-proto"], headers[b"host"])
    if script_name or b"x-forwarded-prefix" in headers:
        prefix.put_in_scope(scope, script_name, headers.get(b"x-forwarded-prefix", b""))
    return headers


@lru_cache(64)
def _origin(scheme: bytes, host_header: bytes) -> tuple[str, tuple[str, int]]:
    host, port = public_address(host_header.decode("latin-1"), scheme.decode())
    return scheme.decode(), (host, int(port))


def knows_fastapi() -> bool:
    """Ask before the first request, as finding out reads files."""
    return is_known("fastapi", "labelling routes with their prefixes, and muting its own spans")


def route_of(scope: Any) -> str:
    route = scope.get("route")
    if (path := getattr(route, "path", None)) is None:
        return django_routes.route_of(scope) or UNMATCHED
    # The route is as it was declared, without the prefixes that `include_router` added.
    inclusions = _inclusions(scope.get("app"), path, id(route))
    for full_path, pattern in inclusions:
        if len(inclusions) == 1 or pattern.match(scope["path"].removeprefix(scope["root_path"])):
            return full_path
    return path or UNMATCHED


@lru_cache(4096)
def _inclusions(app: Any, _path: str, route_id: int) -> list[tuple[str, Any]]:
    """Its whole path and the pattern of that, for each time that the route is included."""
    routing = sys.modules.get("fastapi.routing")
    if routing and knows_fastapi():
        with suppress(Exception):  # a label must not fail a request
            contexts = _contexts(routing, app, set())
            return [(x.path, x.path_regex) for x in contexts if id(x.original_route) == route_id]
    return []


def _contexts(routing: Any, holder: object, seen: set[int]) -> Iterator[Any]:
    """A mount has routes of its own, and may be among them."""
    seen.add(id(holder))
    for context in routing.iter_route_contexts(getattr(holder, "routes", ())):
        yield context
        if id(context.original_route) not in seen:
            yield from _contexts(routing, context.original_route, seen)
