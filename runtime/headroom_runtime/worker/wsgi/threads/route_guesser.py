"""Guess a request's route before the app has seen it, from the routes that others have reached."""

import re
from functools import lru_cache
from zlib import crc32

UNKNOWN_LANES = 16
LONGEST_PATH = 256


class RouteGuesser:
    def __init__(self) -> None:
        self.patterns: dict[str, re.Pattern[str]] = {}
        self._route_of = lru_cache(1024)(self._search)

    def learn(self, route: str) -> None:
        """Written like /books/<int:id>."""
        if route not in self.patterns:
            pattern = "[^/]+".join(map(re.escape, re.split("<[^>]*>", route)))
            self.patterns[route] = re.compile(f"{pattern}.*" if "<path:" in route else pattern)
            # /books/new before /books/<id>
            self.patterns = dict(sorted(self.patterns.items(), key=lambda item: item[0].count("<")))
            self._route_of.cache_clear()

    def guess(self, path: str) -> str:
        return self._route_of(re.sub(r"/\d+(?=/|$)", "/0", path[:LONGEST_PATH]))

    def _search(self, path: str) -> str:
        for route, pattern in self.patterns.items():
            if pattern.fullmatch(path):
                return route
        return str(crc32(path.encode()) % UNKNOWN_LANES)
