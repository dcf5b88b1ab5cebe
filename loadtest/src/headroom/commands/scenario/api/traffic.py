"""Count requests by operation, from metrics or an access log, one line at a time."""

import io
import json
import re
from collections import Counter
from contextlib import suppress
from functools import lru_cache, partial
from typing import IO
from urllib.parse import unquote, urlsplit

from prometheus_client.parser import text_string_to_metric_families

from headroom.commands.scenario.api.description import MALFORMED, NOT_TRAFFIC, PARAMETER, Operation

METRIC = "http_request_duration_seconds_count{"
COMBINED = re.compile(r'\] "([A-Z]+) (\S+) HTTP/[\d.]+" \d{3} ')
LONGEST_LINE, MOST_OTHERS = 2**16, 1000


class Traffic:
    def __init__(self, operations: list[Operation], base_path: str) -> None:
        self.base_path = base_path
        # /books/new before /books/{id}
        in_order = sorted(operations, key=lambda each: each.path.count("{"))
        self.patterns = [(each, _pattern(each)) for each in in_order]
        self.counts: Counter[Operation] = Counter()
        self.others: Counter[str] = Counter()  # that the description does not have
        self.total = 0
        self._operation = lru_cache(1024)(self._search)

    def read(self, stream: IO[bytes]) -> None:
        text = io.TextIOWrapper(stream, "utf-8-sig", "replace")
        for line in iter(partial(text.readline, LONGEST_LINE), ""):
            if request := _request_in(line):
                self._count(*request)

    def _count(self, method: str, path: str, count: int) -> None:
        if f"{path}/".startswith(f"{self.base_path}/"):
            path = path.removeprefix(self.base_path)
        if path in NOT_TRAFFIC:
            return
        self.total += count
        if operation := self._operation(method, path):
            self.counts[operation] += count
            return
        name = re.sub(r"/[^/]*\d[^/]*", "/{id}", f"{method} {path}")[:100]
        if name in self.others or len(self.others) < MOST_OTHERS:
            self.others[name] += count

    def _search(self, method: str, path: str) -> Operation | None:
        path = path.rstrip("/")
        found = (
            o for o, pattern in self.patterns if o.method == method and pattern.fullmatch(path)
        )
        return next(found, None)


def _pattern(operation: Operation) -> re.Pattern[str]:
    parts = PARAMETER.split(operation.path.rstrip("/"))
    pattern = "[^/]+".join(map(re.escape, parts[::2]))
    with suppress(*MALFORMED):
        if operation.parameters("path")[parts[-2]]["schema"]["format"] == "path":
            pattern += ".*"
    return re.compile(pattern)


def _request_in(line: str) -> tuple[str, str, int] | None:
    with suppress(ValueError, LookupError, AttributeError, OverflowError, RecursionError):
        if line.startswith(METRIC):
            sample = next(iter(text_string_to_metric_families(line))).samples[0]
            route = re.sub(r"<[^>]*>|\{[^}]*\}", "{}", sample.labels["route"])
            return sample.labels["method"], route, int(sample.value)
        if found := COMBINED.search(line):
            target = found[2] if found[2].startswith("/") else urlsplit(found[2]).path
            return found[1], unquote(target.partition("?")[0]), 1
        entry = json.loads(line[line.index("{") :])  # compose and kubectl put a name in front
        if entry.get("logger", "access") == "access":
            return entry["method"].upper(), unquote(entry["path"].partition("?")[0]), 1
    return None
