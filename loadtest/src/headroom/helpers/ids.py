"""Gets ids from across a collection, since those of its first page are soon in every cache."""

import random
import time
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit

MOST_IDS = 500_000
# A range of numbers is taken to have no gaps if it has none at this many places.
_PROBES, _FEWEST_PROBES = 300, 60
_GAP = 3  # the widest that the search for a range's end steps over
_NO_SUCH_ID = 2**31 - 2
_LARGE_PRIME = 2_654_435_761
_NEXT_KEYS = {"next", "nextcursor", "nextpagetoken", "nexttoken", "endcursor", "cursor", "after"}


def pick(ids: Sequence[Any], number: int) -> Any:
    """The same number gives the same id, and neighbouring numbers give distant ids."""
    return ids[number * _LARGE_PRIME % len(ids)]


class _Reader:
    def __init__(self, client: Any, name: str, seconds: float) -> None:
        self._client, self._name, self._deadline = client, name, time.monotonic() + seconds

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def get(self, url: str, may_be_missing: bool = True) -> Any:
        """None if it is not there. Compare with that: bool() of a chunked reply raises."""
        with self._client.get(url, name=self._name, catch_response=True) as reply:
            if may_be_missing and 400 <= reply.status_code < 500:
                reply.success()
        return reply if 200 <= reply.status_code < 300 else None


def paged(
    client: Any,
    url: str,
    ids_in: Callable[[Any], list[Any]],
    seconds: float,
    offset: str = "",
    page: str = "",
    after: str = "",
    cursor: str = "",
) -> list[Any]:
    """Reads a list's pages for this long. The last four name the parameter that chooses one."""
    reader, found = _Reader(client, url.partition("?")[0], seconds), dict[Any, None]()

    def read(query: dict[str, Any]) -> Any:
        """None if it adds nothing. Some lists give their last page for any beyond it."""
        more = f"{'&' if '?' in url else '?'}{urlencode(query)}" if query else ""
        reply, before = reader.get(url + more, may_be_missing=bool(query)), len(found)
        found.update(dict.fromkeys(() if reply is None else ids_in(reply)))
        return reply if len(found) > before else None

    def may_go_on() -> bool:
        return reader.has_time and len(found) < MOST_IDS

    reply = read({})
    size = len(found)
    if after or cursor:
        while reply is not None and may_go_on():
            position = next(reversed(found)) if after else next_cursor(reply.json(), cursor)
            reply = read({after or cursor: position}) if position else None
    elif reply is not None:

        def read_page(index: int) -> bool:
            query = {page: index + 1} if page else {offset: index * size}
            return may_go_on() and read(query) is not None

        pages = range(1, _last(read_page, 0) + 1)
        for index in random.Random(0).sample(pages, min(len(pages), MOST_IDS // size)):
            read_page(index)
    return list(found)


def next_cursor(page: Any, parameter: str) -> Any:
    for key, value in page.items() if isinstance(page, dict) else ():
        if isinstance(value, dict):
            value = next_cursor(value, parameter)
        elif key.lower().replace("_", "") not in _NEXT_KEYS:
            continue
        if isinstance(value, str) and "?" in value:
            value = parse_qs(urlsplit(value).query).get(parameter, [""])[0]
        if value:
            return value
    return None


def numbered(client: Any, template: str, known: list[Any], seconds: float) -> Sequence[Any]:
    """Finds the numbers round the known ones, by asking for such paths as /books/{}."""
    reader, seen = _Reader(client, template, seconds), dict.fromkeys(known, True)

    def exists(number: int) -> bool:
        if number not in seen and number > 0 and reader.has_time:
            seen[number] = reader.get(template.replace("{}", str(number))) is not None
        return seen.get(number, False)

    def is_near(number: int) -> bool:
        return any(exists(number + step) for step in range(_GAP))

    # A service that has every number finds nothing by them.
    if not known or (is_near(max(known) + 1) and exists(_NO_SUCH_ID)):
        return known
    _last(is_near, max(known))
    if not exists(1):
        _last(lambda number: is_near(-number), -min(known))
    found = [number for number, is_there in seen.items() if is_there]
    span = range(min(found), max(found) + 1)
    asked_before = len(seen)
    for number in random.Random(0).sample(span, min(len(span), _PROBES)):
        exists(number)
    whole = _without_gaps(span, seen) if len(seen) - asked_before >= _FEWEST_PROBES else range(0)
    found = sorted(number for number, is_there in seen.items() if is_there)
    return whole[:: len(whole) // MOST_IDS + 1] if len(whole) > len(found) else found


def _without_gaps(span: range, seen: dict[int, bool]) -> range:
    """Earlier load tests leave gaps among the newest numbers, so those alone are cut off."""
    gaps = [number for number, is_there in seen.items() if not is_there and number in span]
    if not gaps:
        return span
    before_gaps = min(gaps) - span.start
    return span[: before_gaps * 9 // 10] if before_gaps > len(span) / 2 else range(0)


def _last(holds: Callable[[int], bool], first: int) -> int:
    """The last number that it holds for, given one that it does."""
    last, step = first, 1
    while holds(last + step):
        last, step = last + step, step * 2
    while step := step // 2:
        if holds(last + step):
            last += step
    return last
