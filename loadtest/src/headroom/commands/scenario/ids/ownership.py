"""Decides whether the id that a POST answers with is that of an item which the POST made.

It may be that of a job, or of something that was there before, and real data has such ids too.
"""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from headroom.commands.scenario.api import replies
from headroom.commands.scenario.api.client import Reply, Unusable
from headroom.commands.scenario.api.description import PARAMETER, Operation
from headroom.commands.scenario.api.effects import Effect, effect
from headroom.commands.scenario.api.replies import noun_of, plain
from headroom.commands.scenario.code.runner import TaskRunner

# Random text of this length is in no other item.
_DISTINCTIVE = 8
_CONFLICT = HTTPStatus.CONFLICT  # so that other values are tried


@dataclass
class Creation:
    body: Any
    reply: Reply
    given_id: Any

    @property
    def id(self) -> str:
        return str(self.given_id)


class Collection:
    """What the API shows of the items that one POST makes."""

    def __init__(self, runner: TaskRunner, shape: str, parameter: str) -> None:
        self._client, self._api = eval(runner.sender, runner.namespace), runner.api
        self._shape, self._parameter = shape, parameter
        self._noun = noun_of(shape)

    def _reader(self, shape: str) -> Operation | None:
        reads = (each for each in self._api.at(shape, "GET") if effect(each) == Effect.READS)
        return next(reads, None)

    def _path(self, made: Creation) -> str:
        """Of the collection, which is /notes for what POST /notes/new makes."""
        if "{" not in self._shape:
            return self._shape
        return "/".join(made.reply.path.split("/")[: self._shape.count("/") + 1])

    def listed(self, like: Creation) -> set[str]:
        if not (reader := self._reader(self._shape)):
            return set()
        try:
            page = self._client.get(self._path(like) + _last_slash(reader)).json()
        except Unusable:
            return set()
        if not (found := replies.listed_ids(page, self._parameter, self._noun)):
            return set()
        items = dict(replies.parts(page))[found[0]]
        return {str(item.get(found[1]) if isinstance(item, dict) else item) for item in items}

    def is_proven(self, made: Creation, earlier: Creation, listed_before: set[str]) -> bool:
        """Raises Unusable if it is plainly not a new item here. False means that nothing says."""
        if made.id == earlier.id or made.id in listed_before:
            raise Unusable("it answers with the id of something that exists already", _CONFLICT)
        if made.reply.status_code == HTTPStatus.ACCEPTED or self._points_elsewhere(made):
            raise Unusable("its reply has the id of a job, or of something else", _CONFLICT)
        sent, stored = _texts(made.body), _texts(self._read_back(made))
        fresh = {text for name, text in sent.items() if text != _texts(earlier.body).get(name)}
        fresh = {text for text in fresh if len(text) >= _DISTINCTIVE}
        if any(text in value for text in fresh for value in stored.values()):
            return True
        if agreement := [sent[name] == stored[name] for name in sent.keys() & stored.keys()]:
            if not any(agreement):
                raise Unusable("the id in its reply is that of another item", _CONFLICT)
            return all(agreement)
        is_created = made.reply.status_code == HTTPStatus.CREATED
        return is_created or made.id in self.listed(made) or _is_echoed(made, fresh)

    def _points_elsewhere(self, made: Creation) -> bool:
        for url in (made.reply.headers.get("Location", ""), made.reply.url):
            parts = urlsplit(url)
            parent, _, last = f"/{parts.path}".rstrip("/").rpartition("/")
            is_here = plain(noun_of(parent)) == plain(self._noun)
            if (made.id == unquote(last) and not is_here) or "?" in made.id:
                return True
        return False

    def _read_back(self, made: Creation) -> Any:
        shape = self._shape
        shallow = f"/{shape.rpartition('/')[2]}/{{}}"  # /reviews/{} for /books/{}/reviews
        if reader := self._reader(f"{shape}/{{}}"):
            path = f"{self._path(made)}/{quote(made.id)}{_last_slash(reader)}"
        elif reader := self._reader(shallow):
            path = PARAMETER.sub(quote(made.id), reader.path)
        else:
            return None
        try:
            reply = self._client.get(path)
            return {"": reply.content.decode(errors="replace")} if reply.is_html else reply.json()
        except Unusable as refusal:
            if refusal.status == HTTPStatus.NOT_FOUND:
                raise Unusable("no item has the id in its reply", _CONFLICT) from None
            return None


def _last_slash(operation: Operation) -> str:
    return "/" if operation.path.endswith("/") else ""


def _is_echoed(made: Creation, fresh: set[str]) -> bool:
    """Beside the id, and not deeper, where a job would keep what it was asked to do."""
    for _, part in replies.parts(made.reply.json()):
        values = [str(value) for value in part.values()] if isinstance(part, dict) else []
        if made.id in values and fresh.intersection(map(str.lower, values)):
            return True
    return False


def _texts(document: Any) -> dict[str, str]:
    """Its fields that hold text, the outermost of each name. A service may change the case."""
    objects = [part for _, part in replies.parts(document) if isinstance(part, dict)]
    fields = (field for part in reversed(objects) for field in part.items())
    return {name: value.lower() for name, value in fields if isinstance(value, str)}
