"""Spreads connections over all the addresses of a name. Both clients would use the first."""

import functools
import itertools
import os
import time
from collections.abc import Callable
from typing import Any

_KEPT_FOR = 5


def taking_turns(resolve: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    turns: dict[object, Any] = {}

    @functools.lru_cache(256)
    def recent(_period: int, *args: Any, **kwargs: Any) -> list[Any]:
        return resolve(*args, **kwargs)

    def spread(*args: Any, **kwargs: Any) -> list[Any]:
        found = recent(int(time.monotonic() // _KEPT_FOR), *args, **kwargs)
        # The other family is usually the same servers again, and may be out of reach.
        alike = sorted(entry for entry in found if entry[:3] == found[0][:3])
        if len(alike) < 2:
            return list(found)
        turn = next(turns.setdefault(args[:2], itertools.count(os.getpid()))) % len(alike)
        return [*alike[turn:], *alike[:turn], *(entry for entry in found if entry not in alike)]

    return spread
