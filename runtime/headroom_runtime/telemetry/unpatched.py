"""What watches an event loop needs a real thread, and must not wait on that loop."""

import pkgutil
import sys
from typing import Any


def unpatched(name: str) -> Any:
    """The standard library's own, such as "time.sleep", whether or not gevent has replaced it."""
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original(*name.split(".")) if monkey else pkgutil.resolve_name(name)
