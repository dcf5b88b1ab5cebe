"""Put off a `sitecustomize` on PYTHONPATH until gevent has patched.

Launchers such as opentelemetry-instrument work through one. In gunicorn's master it would import
`ssl` before the patch, and each HTTPS call of the app would then end in RecursionError.
"""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.machinery import PathFinder

PUT_OFF = "HEADROOM_HOOKS"


def put_off(environ: Mapping[str, str]) -> dict[str, str]:
    folders = list(filter(None, environ.get("PYTHONPATH", "").split(os.pathsep)))
    if not (hooks := [each for each in folders if PathFinder.find_spec("sitecustomize", [each])]):
        return dict(environ)
    rest = os.pathsep.join(each for each in folders if each not in hooks)
    return {**environ, "PYTHONPATH": rest, PUT_OFF: os.pathsep.join(hooks)}


def run() -> None:
    if hooks := os.environ.pop(PUT_OFF, ""):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (hooks, os.environ["PYTHONPATH"])))
        sys.path[:0] = hooks.split(os.pathsep)
        sys.modules.pop("sitecustomize", None)  # the system's own
        import_module("sitecustomize")
