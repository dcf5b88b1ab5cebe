"""The values from production's traffic, which are kept out of the locustfile and out of git."""

import gzip
import itertools
import json
import random
from pathlib import Path
from typing import Any


class Samples:
    def __init__(self, locustfile: str, name: str) -> None:
        path = Path(locustfile).parent / name
        if not path.exists():
            raise RuntimeError(
                f"{name} is missing. Git ignores it, as it holds values from real traffic: copy "
                "it from where this file was written, or run `headroom scenario` again"
            )
        self._kept: dict[str, list[Any]] = json.loads(gzip.decompress(path.read_bytes()))
        # Each process begins elsewhere, or they would all ask for the same thing at once.
        self._turns = {
            route: itertools.count(random.randrange(len(kept)))
            for route, kept in self._kept.items()
        }

    def next(self, route: str) -> Any:
        """They come in the log's order, so that a value is repeated as soon as it was there."""
        kept = self._kept[route]
        return kept[next(self._turns[route]) % len(kept)]
