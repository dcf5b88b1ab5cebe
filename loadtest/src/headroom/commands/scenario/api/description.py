"""Read a description into a list of operations, and find them by their paths."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import jsonref

from headroom.commands.scenario.api import documents
from headroom.commands.scenario.api.documents import Unreadable
from headroom.commands.scenario.api.replies import noun_of, plain
from headroom.errors import CannotRun

METHODS = ("get", "head", "post", "put", "patch", "delete")
PARAMETER = re.compile(r"\{([^{}/]+)\}")
# They say nothing of what the app can hold.
NOT_TRAFFIC = ("/healthz", "/readyz", "/metrics", "/openapi.json")
# What reading a description that breaks the standard can raise.
MALFORMED = (jsonref.JsonRefError, AttributeError, LookupError, TypeError, ValueError)
_ADDING = re.compile(r"/(new|add|create|sign-?up|register)$")


def shape_of(path: str) -> str:
    """Paths that differ only in their parameters' names, or in a last slash, have one shape."""
    return PARAMETER.sub("{}", path).rstrip("/")


@dataclass(frozen=True, eq=False)
class Operation:
    method: str
    path: str
    spec: Any
    shared: Any = ()  # the parameters of every operation on its path
    is_secured: bool = False

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def is_get(self) -> bool:
        return self.method in ("GET", "HEAD")

    @cached_property
    def shape(self) -> str:
        return shape_of(self.path)

    @cached_property
    def collection(self) -> str:
        """The shape of what a POST adds to: /notes for /notes/new."""
        return (_ADDING.sub("", self.shape) if self.method == "POST" else "") or self.shape

    @property
    def takes_any_path(self) -> bool:
        """Whether its last parameter may have slashes in it."""
        with suppress(*MALFORMED):
            last = self.parameters("path")[PARAMETER.findall(self.path)[-1]]
            return bool(last["schema"]["format"] == "path" and self.shape.endswith("}"))
        return False

    def parameters(self, place: str) -> dict[str, Any]:
        every = (*self.shared, *(self.spec.get("parameters") or ()))
        if error := next((each["x-error"] for each in every if "x-error" in each), None):
            raise ValueError(error)
        return {str(each["name"]): each for each in every if documents.place_of(each) == place}

    def body(self) -> tuple[str, Any] | None:
        """A media type, JSON for choice, and what is said of it."""
        content = {} if self.is_get else (self.spec.get("requestBody") or {}).get("content", {})
        kinds = sorted(content, key=lambda kind: ("json" not in kind, "form" not in kind))
        with_files = [k for k in kinds if "multipart" in k and _has_file(content[k] or {})]
        return next(((kind, content[kind] or {}) for kind in with_files + kinds), None)


def is_file(schema: Any) -> bool:
    is_binary = schema.get("format") == "binary" or schema.get("type") == "file"
    return is_binary or ("contentMediaType" in schema and "contentEncoding" not in schema)


def _has_file(media: Any) -> bool:
    fields = (media.get("schema") or {}).get("properties", {})
    return any(is_file(each.get("items") or each) for each in fields.values() if each)


def schema_of(parameter: Mapping[str, Any]) -> dict[str, Any]:
    """With the parameter's own examples first."""
    media = next(iter((parameter.get("content") or {}).values()), parameter)
    schema = dict(media.get("schema") or {})
    examples = [each.get("value") for each in (parameter.get("examples") or {}).values()]
    given = [each for each in (parameter.get("example"), *examples) if each is not None]
    return schema | ({"example": given[0]} if given else {})


@dataclass
class _Node:
    """One segment of the operations' paths."""

    operations: dict[str, Operation] = field(default_factory=dict)
    fixed: dict[str, "_Node"] = field(default_factory=dict)
    variable: dict[re.Pattern[str], "_Node"] = field(default_factory=dict)
    rest: dict[str, Operation] = field(default_factory=dict)  # that take any further segments

    def find(self, method: str, segments: list[str]) -> Operation | None:
        """/books/new comes before /books/{id}."""
        if not segments:
            return self.operations.get(method) or self.rest.get(method)
        first, *others = segments
        nodes = [self.fixed[first]] if first in self.fixed else []
        nodes += [node for pattern, node in self.variable.items() if pattern.fullmatch(first)]
        found = (node.find(method, others) for node in nodes)
        return next(filter(None, found), self.rest.get(method))


class Api:
    """The operations, indexed so that no search goes through them all."""

    def __init__(
        self, operations: Iterable[Operation], schemes: Iterable[Any] = (), mount: str = ""
    ) -> None:
        self.operations: list[Operation] = []
        self.schemes, self.mount = list(schemes), mount
        self._by_shape: defaultdict[str, list[Operation]] = defaultdict(list)
        self._by_parent: defaultdict[str, list[Operation]] = defaultdict(list)
        self._by_noun: defaultdict[str, set[str]] = defaultdict(set)
        self._by_parameter: dict[str, str] = {}
        self._root = _Node()
        for each in operations:
            self._add(each)
        self.described = set(self.operations)

    def _add(self, each: Operation) -> Operation:
        self.operations.append(each)
        self._by_shape[each.collection].append(each)
        if each.shape[-1:] != "}":
            self._by_parent[each.shape.rpartition("/")[0]].append(each)
            self._by_noun[plain(noun_of(each.collection))].add(each.collection)
        if first := PARAMETER.search(each.path):
            self._by_parameter.setdefault(first[1], shape_of(each.path[: first.start()]))
        self._add_path(each)
        return each

    def own(self, operation: Operation) -> Operation:
        """The one of that method and path, which is added if the description lacks it."""
        same = (o for o in self.at(operation.collection, operation.method))
        return next((o for o in same if o.shape == operation.shape), None) or self._add(operation)

    def at(self, shape: str, method: str = "") -> list[Operation]:
        return [each for each in self._by_shape.get(shape, ()) if method in ("", each.method)]

    def under(self, shape: str) -> list[Operation]:
        """Those with one more segment, such as /pets/search."""
        return self._by_parent.get(shape, [])

    def shapes_about(self, noun: str) -> list[str]:
        return sorted(self._by_noun.get(noun, ()), key=lambda each: (len(each), each))

    def shape_before(self, parameter: str) -> str | None:
        """/products for `sku`, if some path is /products/{sku}."""
        return self._by_parameter.get(parameter)

    def has_items(self, shape: str) -> bool:
        return f"{shape}/{{}}" in self._by_shape

    def match(self, method: str, path: str) -> Operation | None:
        return self._root.find(method, path.rstrip("/").split("/"))

    def _add_path(self, operation: Operation) -> None:
        node = parent = self._root
        for segment in operation.path.rstrip("/").split("/"):
            parent, parts = node, PARAMETER.split(segment)
            if len(parts) == 1:
                node = node.fixed.setdefault(segment, _Node())
            else:
                pattern = re.compile(".+".join(map(re.escape, parts[::2])))
                node = node.variable.setdefault(pattern, _Node())
        node.operations.setdefault(operation.method, operation)
        if operation.takes_any_path:
            parent.rest.setdefault(operation.method, operation)


def read(stream: IO[bytes], name: str, file: Path | None, base_path: str) -> Api:
    """Only a file may refer to other files. `base_path` is that of the service's URL."""
    document = documents.parse(stream, name)
    version = isinstance(document, dict) and (document.get("openapi") or document.get("swagger"))
    if not str(version).startswith(("2", "3.")):
        raise Unreadable(f"{name} is not a description in OpenAPI 3 or Swagger 2.0")

    def load(uri: str) -> Any:
        if not (file and uri.startswith("file:///")):
            raise ValueError("a $ref to another file works only between local files")
        with Path(url2pathname(urlsplit(uri).path)).open("rb") as other:
            return documents.parse(other, uri)

    base = file.resolve().as_uri() if file else ""
    try:
        document = documents.from_swagger(document) if str(version)[0] == "2" else document
        resolved = jsonref.replace_refs(document, base, load, merge_props=True)
        schemes = (resolved.get("components") or {}).get("securitySchemes") or {}
        mount = _mount(resolved, base_path)
        return Api(_operations(resolved, mount), map(dict, schemes.values()), mount)
    except (*MALFORMED, RecursionError) as error:
        raise CannotRun(f"{name}: its servers or paths are not valid OpenAPI: {error}") from None


def _mount(document: Any, base_path: str) -> str:
    """Of a server, only its path counts: requests go to the URL that was given."""
    server = (document.get("servers") or [{"url": ""}])[0]
    url = PARAMETER.sub(lambda name: str(server["variables"][name[1]]["default"]), server["url"])
    mount = f"/{urlsplit(url).path.strip('./')}".rstrip("/")
    return "" if base_path.endswith(mount) else mount.removeprefix(base_path)


def _operations(document: Any, mount: str) -> Iterator[Operation]:
    for path, item in (document.get("paths") or {}).items():
        if path.startswith("/") and path not in NOT_TRAFFIC:
            for method in filter(item.__contains__, METHODS):
                spec, shared = item[method] or {}, item.get("parameters") or ()
                security = spec.get("security", document.get("security"))
                is_secured = bool(security and all(security))
                yield Operation(method.upper(), mount + path, spec, shared, is_secured)
