"""Tell the app under which path prefix it is served. A proxy may have removed it, or not."""

import re
from functools import lru_cache
from typing import Any

from headroom_runtime.parsers import PREFIX

PREFIX_KEY = "headroom.prefix"


@lru_cache(64)
def _forwarded(header: str) -> str:
    """It ends up in redirects, so anything but a plain path is ignored."""
    found = re.match(rf"({PREFIX})/? *(,|$)", header)
    return found[1] if found else ""


def _without(script_name: str, path: str) -> str:
    return path.removeprefix(script_name) if f"{path}/".startswith(f"{script_name}/") else path


def put_in_environ(environ: dict[str, Any], script_name: str) -> None:
    prefix = _forwarded(environ.get("HTTP_X_FORWARDED_PREFIX", "")) or script_name
    environ["SCRIPT_NAME"] = environ[PREFIX_KEY] = prefix
    environ["PATH_INFO"] = _without(script_name, environ["PATH_INFO"])


def put_in_scope(scope: Any, script_name: str, header: bytes = b"") -> None:
    """As under uvicorn's --root-path, the path includes the prefix."""
    prefix = scope["root_path"] = _forwarded(header.decode("latin-1")) or script_name
    scope["path"] = prefix + _without(script_name, scope["path"])
    raw_path = _without(script_name, scope["raw_path"].decode("latin-1"))
    scope["raw_path"] = (prefix + raw_path).encode("latin-1")
