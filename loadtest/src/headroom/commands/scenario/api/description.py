"""Read an OpenAPI 3 description into a list of operations."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import jsonref
import yaml

from headroom.errors import CannotRun

LARGEST = 20 * 2**20
METHODS = ("get", "head", "post", "put", "patch", "delete")
PARAMETER = re.compile(r"\{([^{}/]+)\}")
# They say nothing of what the app can hold.
NOT_TRAFFIC = ("/healthz", "/readyz", "/metrics", "/openapi.json")
# What reading a description that breaks the standard can raise.
MALFORMED = (jsonref.JsonRefError, AttributeError, LookupError, TypeError, ValueError)


def shape_of(path: str) -> str:
    """Paths that differ only in their parameters' names, or in a last slash, have one shape."""
    return PARAMETER.sub("{}", path).rstrip("/")


@dataclass(frozen=True, eq=False)
class Operation:
    method: str
    path: str
    spec: Any
    shared: Any  # the parameters of every operation on its path

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def is_get(self) -> bool:
        return self.method in ("GET", "HEAD")

    def parameters(self, place: str) -> dict[str, Any]:
        every = (*self.shared, *(self.spec.get("parameters") or ()))
        return {str(each["name"]): each for each in every if each["in"] == place}

    def body(self) -> tuple[str, Any] | None:
        """A media type, JSON for choice, and what is said of it."""
        content = {} if self.is_get else (self.spec.get("requestBody") or {}).get("content", {})
        kinds = sorted(content, key=lambda kind: ("json" not in kind, "form" not in kind))
        return (kinds[0], content[kinds[0]] or {}) if kinds else None


def schema_of(parameter: Mapping[str, Any]) -> dict[str, Any]:
    """With the parameter's own examples first."""
    schema = dict(parameter.get("schema") or {})
    examples = [each.get("value") for each in (parameter.get("examples") or {}).values()]
    given = [each for each in (parameter.get("example"), *examples) if each is not None]
    return schema | ({"example": given[0]} if given else {})


def read(stream: IO[bytes], name: str, file: Path | None, base_path: str) -> list[Operation]:
    """Only a file may refer to other files. `base_path` is that of the service's URL."""
    document = _parse(stream, name)
    version = isinstance(document, dict) and (document.get("openapi") or document.get("swagger"))
    if not str(version).startswith("3."):
        found = f"Swagger {version}; convert it to" if version else "not a description in"
        raise CannotRun(f"{name} is {found} OpenAPI 3.0 or 3.1")

    def load(uri: str) -> Any:
        if not (file and uri.startswith("file:///")):
            raise ValueError("a $ref to another file works only between local files")
        with Path(url2pathname(urlsplit(uri).path)).open("rb") as other:
            return _parse(other, uri)

    base = file.resolve().as_uri() if file else ""
    try:
        resolved = jsonref.replace_refs(document, base, load, merge_props=True)
        return list(_operations(resolved, base_path))
    except (*MALFORMED, RecursionError) as error:
        raise CannotRun(f"{name}: its servers or paths are not valid OpenAPI: {error}") from None


def _parse(stream: IO[bytes], name: str) -> Any:
    if len(raw := stream.read(LARGEST + 1)) > LARGEST:
        raise CannotRun(f"{name} is over {LARGEST // 2**20} MB; keep only the paths that matter")
    try:
        try:
            return json.loads(raw)
        except ValueError:
            return yaml.safe_load(raw)
    except yaml.MarkedYAMLError as error:  # its own text quotes the file, which may be any file
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise CannotRun(f"{name} is neither JSON nor YAML: {error.problem}, line {line}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise CannotRun(
            f"{name} is neither JSON nor YAML: {' '.join(str(error).split())}"
        ) from None


def _operations(document: Any, base_path: str) -> Iterator[Operation]:
    """Of a server, only its path counts: requests go to the URL that was given."""
    server = (document.get("servers") or [{"url": ""}])[0]
    url = PARAMETER.sub(lambda name: str(server["variables"][name[1]]["default"]), server["url"])
    mount = f"/{urlsplit(url).path.strip('./')}".rstrip("/")
    mount = "" if base_path.endswith(mount) else mount.removeprefix(base_path)
    for path, item in (document.get("paths") or {}).items():
        if path.startswith("/") and path not in NOT_TRAFFIC:
            for method in filter(item.__contains__, METHODS):
                shared = item.get("parameters") or ()
                yield Operation(method.upper(), mount + path, item[method] or {}, shared)
