"""Gives a read the ids and the queries that it has in a log."""

import random
import re
import string
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, unquote_plus, urlencode

from headroom.commands.scenario.api.client import Unusable
from headroom.commands.scenario.api.description import PARAMETER, Operation, schema_of
from headroom.commands.scenario.api.effects import is_a_verb_that_writes
from headroom.commands.scenario.api.replies import SECRET, TOKEN, names_item, plain
from headroom.commands.scenario.code.calls import Call, ItemChoice, calls, constant
from headroom.commands.scenario.code.runner import TaskRunner
from headroom.commands.scenario.code.script import Piece
from headroom.commands.scenario.code.values import Style, Values
from headroom.commands.scenario.ids.finder import Finder

MOST_KINDS, _QUERIES_TRIED = 100, 3
# Of a route's paths in the log, so many are tried.
_FEWEST_PATHS, _MOST_PATHS, _SECONDS_FOR_PATHS = 30, 300, 5
_SEARCHES = ("q", "query", "search", "s", "term", "keyword", "keywords", "text", "searchterm")
_NUMBERS = re.compile(r"page|offset|skip|limit|size|count|year|^(min|max)|(min|max)$")
_ACTIONS = ("action", "do", "op", "cmd", "command", "method", "operation")
_IN_A_URL = "/:@,;=+!$&*()%'?[]~"
Kind = tuple[str, ...]


@dataclass
class Replayed:
    call: Call
    samples: list[Any]
    share: float  # of the log's requests that they stand for
    notes: list[str]
    is_stream: bool


@dataclass
class _Sample:
    path: str
    query: str
    kind: Kind
    has_values: bool


class Replay:
    def __init__(self, runner: TaskRunner, finder: Finder, operation: Operation) -> None:
        self._runner, self._finder, self._operation = runner, finder, operation
        self._key = str(operation)
        self.left_out: Counter[str] = Counter()  # kept requests, by why
        self._notes: list[str] = []
        self._is_stream = False
        self._inventor = cache(self._inventor_of)

    def of(self, kept: list[tuple[str, str, str]], skip: int | None) -> Replayed | None:
        """`skip` is which list of ids works, if one does. None if the log adds nothing."""
        samples = list(filter(None, (self._sample(*each) for each in kept)))
        has_ids = "{" in self._operation.path
        if len(samples) == len(kept) and not (has_ids or any(each.kind for each in samples)):
            return None
        numbers: dict[str, int] | None = None
        call = self._call(ItemChoice(Piece([f"url = values.next({self._key!r})"])), whole=True)
        if has_ids and (missing := self._missing(call, samples)):
            numbers = {}
            for each in samples:
                numbers.setdefault(each.path, len(numbers))
            call = self._with_other_ids(skip, len(numbers), missing)

        def entry(sample: _Sample) -> Any:
            query = f"?{sample.query}" if sample.query else ""
            return sample.path + query if numbers is None else [numbers[sample.path], query]

        working = self._working(samples, lambda sample: self._send(call, entry(sample)))
        if not working:
            raise Unusable(f"the log's requests {next(iter(self.left_out), 'cannot be sent')}")
        entries = list(map(entry, working))
        return Replayed(call, entries, len(working) / len(kept), self._notes, self._is_stream)

    def _sample(self, path: str, query: str, names: str) -> _Sample | None:
        pairs = [(pair.partition("=")[0], pair) for pair in query.partition("#")[0].split("&")]
        pairs = [(unquote_plus(name), pair) for name, pair in pairs if pair] if query else []
        if may_write(self._operation, path, parse_qsl(query, True) if query else []):
            self.left_out["could ask for a change"] += 1
            return None
        public = [(n, pair) for n, pair in pairs if not (_is_secret(n) or TOKEN.search(pair))]
        named = (name for name in map(unquote_plus, names.split("&")) if not _is_secret(name))
        kind = tuple(sorted({*(name for name, _ in public), *filter(None, named)}))
        query = quote("&".join(pair for _, pair in public), _IN_A_URL)
        return _Sample(quote(path, _IN_A_URL), query, kind, has_values=not names)

    def _call(self, choice: ItemChoice, whole: bool = False) -> Call:
        choice.query = "{query}"
        choice.fragments = choice.fragments or ["0"] * self._operation.path.count("{")
        call = next(calls(self._operation, choice, lambda _: None, self._runner))
        call.url = "url" if whole else call.url
        return call

    def _send(self, call: Call, entry: Any) -> None:
        self._runner.namespace["values"] = _One(entry)
        self._runner.repeat(call.then(call.code), 1)
        self._is_stream = self._runner.client.last.is_stream

    def _missing(self, call: Call, samples: list[_Sample]) -> str:
        """Why the log's own ids cannot be used, if they cannot."""
        names = PARAMETER.findall(self._operation.path)
        if any(map(SECRET.search, names)) or any(TOKEN.search(each.path) for each in samples):
            return "its paths hold tokens"
        by_path = {each.path: each for each in sorted(samples, key=lambda s: -len(s.kind))}
        in_order = sorted(by_path, key=lambda path: (len(path), path))
        commonest = Counter(each.path for each in samples).most_common(_MOST_PATHS // 3)
        paths = [*_evenly(in_order, _FEWEST_PATHS), *(path for path, _ in commonest)]
        deadline, found = time.monotonic() + _SECONDS_FOR_PATHS, list[bool]()
        for path in dict.fromkeys([*paths, *_evenly(in_order, _MOST_PATHS)]):
            if len(found) >= _FEWEST_PATHS and (time.monotonic() > deadline or not all(found)):
                break
            found.append(self._has_item(call, by_path[path]))
        missing = found.count(False)
        return f"{missing} of {len(found)} of the log's ids did not work here" if missing else ""

    def _has_item(self, call: Call, sample: _Sample) -> bool:
        """It is asked for without its query too, as that may be what is wrong."""
        bare = _Sample(sample.path, "", (), has_values=True)
        for query in dict.fromkeys(self._filled(each).query for each in (sample, bare)):
            try:
                self._send(call, f"{sample.path}?{query}".rstrip("?"))
                return True
            except Unusable as refusal:
                if refusal.status in (0, 401):
                    raise
        return False

    def _with_other_ids(self, skip: int | None, distinct: int, why: str) -> Call:
        choice = self._finder.choose(self._operation, "number", skip=skip or 0)
        if skip is None or not choice.choosing.needs:
            raise Unusable(f"{why}, and no call gave others; add data like production's")
        choice.choosing.lines.insert(0, f"number, query = values.next({self._key!r})")
        call = self._call(choice)
        self._runner.prepare(call.piece, anew=False)
        ids = choice.choosing.needs[0]
        self._notes.append(f"{why}, so each stands for one of this service's")
        if (found := len(self._runner.listed(ids))) < distinct * 0.9:
            self._notes.append(
                f"the log has {distinct:,} ids and only {found:,} were found here, so a cache "
                "will hit more often than in production"
            )
        return call

    def _working(self, samples: list[_Sample], send: Callable[[_Sample], None]) -> list[_Sample]:
        """Those whose kind of query works, with the log's values or else with made-up ones."""
        by_kind = defaultdict[Kind, list[_Sample]](list)
        for each in samples:
            by_kind[each.kind].append(each)
        kinds = sorted(by_kind, key=lambda kind: -len(by_kind[kind]))
        invents: dict[Kind, bool] = {}
        for kind in kinds[:MOST_KINDS]:
            refusals = []
            for anew in (False, True):
                try:
                    for each in _evenly(by_kind[kind], _QUERIES_TRIED):
                        send(self._filled(each, anew))
                except Unusable as refusal:
                    if not refusal.status or refusal.status == 401:
                        raise
                    refusals.append(refusal)
                else:
                    invents[kind] = anew
                    break
            else:
                self.left_out[f"have a query that gave {refusals[0].status}"] += len(by_kind[kind])
        for kind in kinds[MOST_KINDS:]:
            self.left_out["have a rare kind of query"] += len(by_kind[kind])
        if made_up := {n for k in invents if invents[k] or not by_kind[k][0].has_values for n in k}:
            self._notes.append(f"the values of {', '.join(sorted(made_up)[:8])} are made up")
        return [self._filled(each, invents[each.kind]) for each in samples if each.kind in invents]

    def _filled(self, sample: _Sample, anew: bool = False) -> _Sample:
        """With a made-up value for each parameter that has none, and must."""
        has_values = sample.has_values and not anew
        lacking = [name for name in _required(self._operation) if name not in sample.kind]
        lacking += () if has_values else sample.kind
        if not lacking:
            return sample
        invented = urlencode({name: self._inventor(name)() for name in lacking}, doseq=True)
        query = "&".join(filter(None, [sample.query if has_values else "", invented]))
        return _Sample(sample.path, query, sample.kind, has_values)

    def _inventor_of(self, name: str) -> Callable[[], Any]:
        """Text differs each time. Production's is not known, and a cache must not hide its cost."""
        schema = schema_of(self._operation.parameters("query").get(name, {}))
        values = Values(Style(), False, lambda _: None)
        flat = values.fields({"properties": {name: schema}}).get(name, {})
        if options := [each for each in flat.get("enum") or () if each is not None]:
            return lambda: random.choice(options)
        with suppress(Unusable):
            if ids := self._finder.for_body_of(self._operation, name):
                self._runner.prepare(Piece([ids.name], [ids]), anew=False)
                found = [x[-1] if isinstance(x, tuple) else x for x in self._runner.listed(ids)]
                return lambda: random.choice(found)
        is_text = flat.get("type", "string") == "string" and not {"format", "pattern"} & set(flat)
        is_free = not ({"example", "default"} & set(flat) or _NUMBERS.search(name.lower()))
        if is_text and (plain(name) in _SEARCHES or (is_free and not names_item(name))):
            length = int(min(max(flat.get("minLength", 0), 5), flat.get("maxLength", 100)))
            return lambda: "".join(random.choices(string.ascii_lowercase, k=length))
        value = constant(values.code(schema, name))
        return lambda: str(value).lower() if isinstance(value, bool) else value


@dataclass
class _One:
    """Stands in for the locustfile's samples."""

    entry: Any

    def next(self, _route: str) -> Any:
        return self.entry


@cache
def _required(operation: Operation) -> list[str]:
    return [name for name, each in operation.parameters("query").items() if each.get("required")]


@cache
def _is_secret(name: str) -> bool:
    return bool(SECRET.search(name))


def may_write(operation: Operation, path: str, query: list[tuple[str, str]]) -> bool:
    """By what its values say, which the description cannot have known."""
    values: Iterable[str] = (unquote(part) for part in path.split("/") if not part.isdecimal())
    words = [part for part in values if f"/{part}" not in operation.path]
    for name, value in query:
        words += [value] if plain(name) in _ACTIONS else []
        words += [name] if plain(name) in ("delete", "remove", "purge", "reset", "clear") else []
    return ".." in words or "." in words or any(map(is_a_verb_that_writes, words))


def _evenly(things: list[Any], count: int) -> list[Any]:
    """With the first and the last."""
    if len(things) <= count:
        return things
    return [things[round(n * (len(things) - 1) / (count - 1))] for n in range(count)]
