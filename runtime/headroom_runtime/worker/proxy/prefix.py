"""Tell the app under which path prefix it is served. A proxy may have removed it, or not."""

import re
from functools import lru_cache
from typing import Any

from headroom_runtime.config.parsers import PREFIX

PREFIX_KEY = "headroom.prefix"


@lru_cache(64)
def _forwarded(header: str) -> str:
    """The last of a list is the proxy's. It ends up in redirects, so it must be a plain path."""
    found = re.fullmatch(rf"({PREFIX})/?", header.rpartition(",")[2].strip())
    return found[1] if found else ""


def _prefixes(header: str, script_name: str) -> tuple[str, str]:
    """The app's, and the one that the path may still have. A proxy that names one removed it."""
    forwarded = _forwarded(header)
    return (forwarded, "") if forwarded else (script_name, script_name)


def _without(prefix: str, path: str) -> str:
    return path.removeprefix(prefix) if f"{path}/".startswith(f"{prefix}/") else path


def put_in_environ(environ: dict[str, Any], script_name: str) -> None:
    prefix, maybe_kept = _prefixes(environ.get("HTTP_X_FORWARDED_PREFIX", ""), script_name)
    environ["SCRIPT_NAME"] = environ[PREFIX_KEY] = prefix
    environ["PATH_INFO"] = _without(maybe_kept, environ["PATH_INFO"])


def put_in_scope(scope: Any, script_name: str, header: bytes = b"") -> None:
    """As under uvicorn's --root-path, the path includes the prefix."""
    prefix, maybe_kept = _prefixes(header.decode("latin-1"), script_name)
    scope["root_path"] = prefix
    scope["path"] = prefix + _without(maybe_kept, scope["path"])
    raw_path = _without(maybe_kept, scope["raw_path"].decode("latin-1"))
    scope["raw_path"] = (prefix + raw_path).encode("latin-1")
