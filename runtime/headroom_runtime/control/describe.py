"""Write an OpenAPI description of an app that serves none, for `make scenario`."""

import ast
import inspect
import json
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from headroom_runtime.config.settings import Settings
from headroom_runtime.control.debug import load_app
from headroom_runtime.project import find_project
from headroom_runtime.telemetry.heap import instances
from headroom_runtime.tooling.programs import exit_on_errors
from headroom_runtime.worker.app import django_routes

PLACEHOLDER = re.compile(r"<(?:(\w+)(?:\((.*?)\))?:)?(\w+)>")
CONVERTERS: dict[str, dict[str, Any]] = {
    "int": {"type": "integer"},
    "float": {"type": "number", "enum": [1.5]},
    "uuid": {"type": "string", "format": "uuid"},
    "path": {"type": "string", "format": "path"},
}
SOURCES = {"args": "query", "headers": "header", "get_json": "json"}
SOURCES |= {name: name for name in ("json", "form", "values", "files")}
NUMERIC = re.compile(r"(.*_)?(id|n|age|amount|count|price|qty|quantity|rating|stock|year|cents)")
MEDIA = {"json": "application/json", "form": "application/x-www-form-urlencoded"}
MEDIA["files"] = "multipart/form-data"
# In a route that is a regular expression: a group that takes any path, and all from a part that has
# no name.
ANY_PATH = re.compile(r"\(\?P<(\w+)>\.[*+]\??\)")
UNNAMED = re.compile(r"[^/]*(?:[()[*+]).*")


class Field(NamedTuple):
    source: str
    name: str
    kind: str
    is_required: bool


def _operation(rule: str, method: str, fields: list[Field]) -> dict[str, Any]:
    parameters, content = [], dict[str, Any]()
    for converter, choices, name in PLACEHOLDER.findall(rule):
        listed = {"enum": re.findall(r"[\w.-]+", choices)} if converter == "any" else {}
        schema = CONVERTERS.get(converter, listed)
        parameters.append({"in": "path", "name": name, "required": True, "schema": schema})
    form = "files" if any(each.source == "files" for each in fields) else "form"
    places = {"values": "query" if method == "GET" else form, "form": form}
    for source, name, kind, is_required in fields:
        schema = {"type": kind} | ({"format": "binary"} if source == "files" else {})
        if (source := places.get(source, source)) in ("query", "header"):
            needs = {"required": is_required, "schema": schema}
            parameters.append({"in": source, "name": name, **needs})
        else:
            empty = {"schema": {"type": "object", "properties": {}, "required": []}}
            body = content.setdefault(MEDIA[source], empty)["schema"]
            body["properties"][name] = schema
            body["required"].append(name)
    return {"parameters": parameters} | ({"requestBody": {"content": content}} if content else {})


def _fields(view: Any) -> Iterator[Field]:
    """What a view reads from the request by name."""
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(view)))))
    except (OSError, TypeError, SyntaxError):
        return
    aliases: dict[str, str | None] = {}

    def source_of(node: ast.AST) -> str | None:
        found = re.fullmatch(r"request\.(\w+)(\([^()]*\))?( or \{\})?", text := ast.unparse(node))
        return SOURCES.get(found[1]) if found else aliases.get(text)

    converted = {
        node.args[0]
        for node in nodes
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("int", "float") and node.args
    }
    for node in nodes:
        if isinstance(node, ast.Assign):
            aliases[ast.unparse(node.targets[0])] = source_of(node.value)
    for node in nodes:
        match node:
            case ast.Subscript(owner, ast.Constant(str(name))):
                is_required = True
            case ast.Call(ast.Attribute(owner, "get" | "getlist"), [ast.Constant(str(name)), *_]):
                is_required = False
            case _:
                continue
        if source := source_of(owner):
            is_number = node in converted or NUMERIC.fullmatch(name)
            yield Field(source, name, "integer" if is_number else "string", is_required)


def _model_body(view: Any, schemas: dict[str, Any]) -> dict[str, Any]:
    """The first pydantic model that a view names is likely to be its body."""
    if not inspect.isfunction(function := inspect.unwrap(view)):
        return {}
    for name in function.__code__.co_names:
        model = function.__globals__.get(name)
        if isinstance(model, type) and hasattr(model, "model_json_schema"):
            schema = model.model_json_schema()
            schemas |= schema.pop("$defs", {})
            return {"requestBody": {"content": {MEDIA["json"]: {"schema": schema}}}}
    return {}


def _flask_routes(app: Any) -> Iterator[tuple[str, str, Any]]:
    for rule in app.url_map.iter_rules():
        view = app.view_functions.get(rule.endpoint)
        if rule.endpoint.rpartition(".")[2] != "static":
            for method in sorted(set(rule.methods or ["GET"]) - {"HEAD", "OPTIONS"}):
                own = getattr(getattr(view, "view_class", None), method.lower(), view)
                yield rule.rule, method, own


def _django_routes(patterns: Iterable[Any], start: str = "") -> Iterator[tuple[str, str, Any]]:
    for each in patterns:
        route = start + str(each.pattern)
        if each.callback is None and each.app_name != "admin":
            yield from _django_routes(each.url_patterns, route)
        elif each.callback:
            rule = django_routes.template(ANY_PATH.sub(r"<path:\1>", route))
            yield UNNAMED.sub("<path:path>", rule, count=1), "GET", None


def describe(app: Any) -> Any:
    """The app may be wrapped in middleware."""
    for api in sorted(instances("fastapi", "FastAPI"), key=lambda each: each is not app):
        return api.openapi()
    apps = sorted(instances("flask", "Flask"), key=lambda each: each is not app)
    routes: Iterable[tuple[str, str, Any]] = _flask_routes(apps[0]) if apps else []
    if "django.core.handlers.base" in sys.modules:
        routes = _django_routes(sys.modules["django.urls"].get_resolver().url_patterns)
    paths: dict[str, dict[str, Any]] = {}
    schemas: dict[str, Any] = {}
    for rule, method, view in routes:
        body = {} if method == "GET" else _model_body(view, schemas)
        operations = paths.setdefault(PLACEHOLDER.sub(r"{\3}", rule), {})
        named = {"operationId": getattr(view, "__name__", "")}  # it may say that a GET deletes
        own = _operation(rule, method, list(_fields(view)))
        operations.setdefault(method.lower(), named | body | own)
    return {"openapi": "3.1.0", "paths": paths, "$defs": schemas}


if __name__ == "__main__":
    with exit_on_errors():
        project = find_project()
        settings = Settings.read(project.environ())
    Path(sys.argv[1]).write_text(json.dumps(describe(load_app(project, settings))))
