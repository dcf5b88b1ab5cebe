"""Find which of Django's routes a request has reached. Django leaves no trace in the environ."""

import re
import sys
import weakref
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from headroom_runtime.config.versions import WRAPPED, is_known

KEY = "headroom.django_request"


def follow() -> None:
    """Call once the app is imported."""
    for module, name in (("wsgi", "WSGIHandler"), ("asgi", "ASGIHandler")):
        handler = getattr(sys.modules.get(f"django.core.handlers.{module}"), name, None)
        if handler and is_known("django", "naming routes in the metrics", WRAPPED["django"]):
            handler.request_class = _traceable(handler.request_class)


def _traceable(request_class: Callable[..., Any]) -> Any:
    def make(environ: dict[str, Any], *more: Any) -> Any:
        request = request_class(environ, *more)
        environ[KEY] = weakref.ref(request)
        return request

    return staticmethod(make)


def route_of(environ: Mapping[str, Any]) -> str | None:
    """It takes an ASGI scope too."""
    match = getattr(environ[KEY](), "resolver_match", None) if KEY in environ else None
    return template(match.route) if match else None


@lru_cache(1024)
def template(route: str) -> str:
    """`^books/(?P<pk>[^/.]+)/$` becomes `/books/<pk>/`."""
    named = re.sub(r"\(\?P(<\w+>)(?:[^()]|\([^()]*\))*\)", r"\1", route)
    return "/" + re.sub(r"(?<!\[)\^|\$|\\Z|\\(?=\W)|(?<=/)\?", "", named)
