"""The releases whose insides the fast path has been compared with. Any other runs without it."""

import functools
import logging
from importlib.metadata import version

KNOWN = {"locust": "2.49", "geventhttpclient": "2.7"}


@functools.cache
def are_known() -> bool:
    unknown = [
        f"{name} {version(name)}"
        for name, series in KNOWN.items()
        if not version(name).startswith(f"{series}.")
    ]
    if unknown:
        message = "the fast path is off, as it does not know %s; each process can send less"
        logging.getLogger("headroom").warning(message, " or ".join(unknown))
    return not unknown
