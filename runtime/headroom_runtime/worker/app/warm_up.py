"""Before a worker is ready, do what frameworks leave for the first request.

No handler or middleware is called, so it has no side effect and needs nothing else to be up.
"""

import codecs
import inspect
import logging
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from headroom_runtime.telemetry.heap import instances

log = logging.getLogger("worker")


def warm_up() -> None:
    try:
        codecs.lookup("idna")  # for any host name
        for routes in instances("werkzeug.routing", "Map"):
            routes.update()
        for app in instances("fastapi", "FastAPI"):
            _build_routes(app)
        if "django.core.handlers.base" in sys.modules:  # this imports every view
            import_module("django.urls").get_resolver().reverse_dict  # noqa: B018
    except Exception:  # a request may never need that part
        log.warning("cannot warm the app up, so its first requests may be slow", exc_info=True)


def _build_routes(app: Any) -> None:
    # An older FastAPI has built them already.
    for route in getattr(sys.modules["fastapi.routing"], "iter_route_contexts", iter)(app.routes):
        with suppress(
            AttributeError, OSError, TypeError
        ):  # FastAPI reads this, for its error messages
            inspect.getsourcelines(route.endpoint)
