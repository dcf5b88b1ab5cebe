"""Ask the libraries that an app has loaded how it uses them."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from inspect import iscoroutinefunction
from typing import Any

from headroom_runtime.telemetry.heap import instances
from headroom_runtime.worker.app.hazards.own_code import (
    Function,
    Sources,
    calls_in,
    code_of,
    is_own,
    last_name,
)

VERBS = ("get", "post", "put", "patch", "delete", "dispatch_request")
RUNS_A_LOOP = re.compile(r"\b(asyncio|anyio)\.run\(|\b(run_until_complete|async_to_sync)\(")
OUTSIDE_REQUESTS = {"command", "group", "task"}  # decorators


def has(module: str, name: str) -> bool:
    return any(True for _ in instances(module, name))


def psycopg2() -> bool:
    extensions = sys.modules.get("psycopg2.extensions")
    return bool(extensions and not extensions.get_wait_callback())


def django_settings() -> Any:
    """Sentry, for one, imports Django into an app that does not use it."""
    if "django.core.handlers.base" not in sys.modules:
        return None
    settings = sys.modules["django.conf"].settings
    return settings if settings.configured else None


def persistent_connections() -> bool:
    return any(
        database.get("CONN_MAX_AGE", 0) != 0 and "sqlite" not in database.get("ENGINE", "")
        for database in getattr(django_settings(), "DATABASES", {}).values()
    )


def _django_views(patterns: Iterable[Any]) -> Iterator[Any]:
    for each in patterns:
        yield from _django_views(each.url_patterns) if each.callback is None else [each.callback]


def _views() -> list[Any]:
    views = [view for app in instances("flask", "Flask") for view in app.view_functions.values()]
    if django_settings():
        views += _django_views(sys.modules["django.urls"].get_resolver().url_patterns)
    classes = [view.view_class for view in views if hasattr(view, "view_class")]
    return views + [getattr(each, verb, None) for each in classes for verb in VERBS]


def async_views() -> bool:
    return any(map(iscoroutinefunction, _views()))


def views_that_run_a_loop() -> bool:
    sources = Sources()
    if not any(map(RUNS_A_LOOP.search, sources.texts.values())):
        return False
    codes = [code for code in map(code_of, _views()) if code and is_own(code.co_filename)]
    functions = (function for file in sources.texts for function in sources.functions_in(file))
    handlers = [*filter(None, map(sources.function_of, codes)), *filter(_is_registered, functions)]
    return any(
        RUNS_A_LOOP.search(f"{ast.unparse(call.func)}(")
        for call in calls_in(sources.reached(handlers))
    )


def _is_registered(function: Function) -> bool:
    """As by `@app.before_request`, or by `@app.callback(...)` in Dash."""
    decorators = [getattr(each, "func", each) for each in getattr(function, "decorator_list", ())]
    owned = [each for each in decorators if isinstance(each, ast.Attribute)]
    owned = [each for each in owned if last_name(each.value) not in sys.stdlib_module_names]
    return bool(owned) and OUTSIDE_REQUESTS.isdisjoint(map(last_name, owned))


def socket_io() -> bool:
    """It works on several workers only with no polling, and with a queue between them."""
    return any(
        "polling" in server.eio.transports or not hasattr(server.manager, "channel")
        for server in instances("socketio.base_server", "BaseServer")
    )


def gradio() -> bool:
    """Each interface makes an app, which counts once it is mounted or has been started."""
    if not (apps := list(instances("gradio.routes", "App"))):
        return False
    mounted = [mount.app for mount in instances("starlette.routing", "Mount")]
    return any(app.middleware_stack or app in mounted for app in apps)


def mcp_sessions() -> bool:
    managers = instances("mcp.server.streamable_http_manager", "StreamableHTTPSessionManager")
    has_sessions = any(not manager.stateless for manager in managers)
    return has_sessions or has("mcp.server.sse", "SseServerTransport")


def limits_in_memory() -> bool:
    for limiter in (*instances("flask_limiter", "Limiter"), *instances("slowapi", "Limiter")):
        with suppress(AssertionError):  # it belongs to no app
            if limiter.enabled and "memory" in limiter.limiter.storage.STORAGE_SCHEME:
                return True
    return False


def _is_djangos_cache_in_memory(alias: str) -> bool:
    return "locmem" in django_settings().CACHES[alias]["BACKEND"]


def djangos_limits_in_memory() -> bool:
    if not (settings := django_settings()):
        return False
    caches = []
    if "django_ratelimit.core" in sys.modules and getattr(settings, "RATELIMIT_ENABLE", True):
        caches.append(getattr(settings, "RATELIMIT_USE_CACHE", "default"))
    if any(getattr(getattr(view, "cls", None), "throttle_classes", None) for view in _views()):
        caches.append("default")  # Django REST framework's
    return any(map(_is_djangos_cache_in_memory, caches))


def sessions_in_memory() -> bool:
    settings = django_settings()
    if settings and settings.SESSION_ENGINE.endswith(".cache"):
        return _is_djangos_cache_in_memory(settings.SESSION_CACHE_ALIAS)
    stores = (getattr(app.session_interface, "cache", None) for app in instances("flask", "Flask"))
    in_flask = any(type(store).__name__ == "SimpleCache" for store in stores)
    return in_flask or has("starsessions", "InMemoryStore")


def channels_in_memory() -> bool:
    layers = getattr(django_settings(), "CHANNEL_LAYERS", {}).values()
    return any(layer["BACKEND"].endswith(".InMemoryChannelLayer") for layer in layers)
