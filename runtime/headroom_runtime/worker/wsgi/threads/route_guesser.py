"""Guess a request's route before the app has seen it. None of the app's code may run for this."""

import re
from functools import lru_cache
from zlib import crc32

from headroom_runtime.telemetry.heap import instances

UNKNOWN_LANES = 16
LONGEST_PATH = 256
VARIABLE = re.compile("(<[^>]*>)")
# How each kind of variable begins, what it matches, and how vague it is.
KINDS = {"<int:": (r"\d+", 1), "<path:": (".+", 3), "<": ("[^/]+", 2)}


class RouteGuesser:
    def __init__(self) -> None:
        self.patterns: dict[str, re.Pattern[str]] = {}
        self._route_of = lru_cache(1024)(self._search)

    def learn_flasks_routes(self) -> None:
        """Those of any other framework are learned from the requests that reach them."""
        for routes in instances("werkzeug.routing", "Map"):
            for rule in routes.iter_rules():
                self.learn(rule.rule)

    def learn(self, route: str) -> None:
        """Written like /books/<int:id>."""
        if route not in self.patterns:
            self.patterns[route] = re.compile("".join(map(_pattern, VARIABLE.split(route))))
            self._route_of.cache_clear()

    def guess(self, path: str) -> str:
        # Any id is like any other, unless a route spells it out, as /api/2/books does.
        return self._route_of(re.sub(r"/\d{3,}(?=/|$)", "/000", path[:LONGEST_PATH]))

    def _search(self, path: str) -> str:
        matching = [route for route, pattern in self.patterns.items() if pattern.fullmatch(path)]
        if matching:
            return min(matching, key=_vagueness)
        return str(crc32(re.sub(r"\d+", "", path).encode()) % UNKNOWN_LANES)


def _pattern(part: str) -> str:
    if not VARIABLE.fullmatch(part):
        return re.escape(part)
    return next(pattern for kind, (pattern, _) in KINDS.items() if part.startswith(kind))


def _vagueness(route: str) -> list[int]:
    """So /books/new comes first, then /books/<int:id>, /books/<name> and /<path:page>."""
    return [
        next((rank for kind, (_, rank) in KINDS.items() if kind in part), 0)
        for part in route.split("/")
    ]
