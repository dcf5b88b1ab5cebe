"""Parse a description's file, and give it the form of OpenAPI 3."""

import json
import re
from typing import IO, Any

import yaml_rs

from headroom.errors import CannotRun

LARGEST = 20 * 2**20
_PLACES = ("query", "path", "header", "cookie")
_SWAGGER_PLACES = ("query", "path", "header", "formData", "body")
_STYLES = {"csv": "form", "ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}


class Unreadable(CannotRun):
    """It is no description at all. An app may answer every path with its home page."""


def parse(stream: IO[bytes], name: str) -> Any:
    if len(raw := stream.read(LARGEST + 1)) > LARGEST:
        raise CannotRun(f"{name} is over {LARGEST // 2**20} MB; keep only the paths that matter")
    try:
        try:
            return json.loads(raw)
        except ValueError:
            return _yaml(raw.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Unreadable(f"{name} is not text in UTF-8; save it as that") from None
    except (ValueError, RecursionError) as error:
        # The lines with a bar quote the file, which may be any file.
        lines = [re.sub(r"^[\d ]*\|( *\^+)?(?(1)|.*)", "", x) for x in str(error).splitlines()]
        problem = ": ".join(filter(None, map(str.strip, lines)))
        raise Unreadable(f"{name} is neither JSON nor YAML: {problem}") from None


def _yaml(text: str) -> Any:
    """YAML 1.2, in which `on`, `NO` and `12:30` are text."""
    last_wins = yaml_rs.DuplicateKeyPolicy.LastWins
    document = yaml_rs.loads(text, parse_datetime=False, duplicate_key_policy=last_wins)
    return _merged(document) if "<<" in text else document


def _merged(node: Any) -> Any:
    """YAML 1.2 has no merge keys, but descriptions still use them."""
    if isinstance(node, list):
        return list(map(_merged, node))
    if not isinstance(node, dict):
        return node
    own = {key: _merged(value) for key, value in node.items()}
    bases = own.pop("<<", [])
    for base in bases if isinstance(bases, list) else [bases]:
        own = base | own
    return own


def place_of(parameter: Any, places: tuple[str, ...] = _PLACES) -> str:
    """A parameter that has none must not be dropped in silence."""
    for place in places:
        if str(parameter.get("in")).strip().lower() == place.lower():
            return place
    raise ValueError(
        f"the parameter {parameter.get('name')} has `in: {parameter.get('in') or ''}`, which must "
        f"be one of {', '.join(places)}"
    )


def from_swagger(document: dict[str, Any]) -> dict[str, Any]:
    import schemathesis  # slow to load, and seldom needed

    document = dict(json.loads(text := json.dumps(document)))  # a status may be a number
    if re.search(r'"\$ref": "[^#]', text):  # the library would fetch it from anywhere
        raise ValueError("Swagger 2.0 is read from one file, and this has a $ref to another")
    every = list((document.get("parameters") or {}).values())
    for item in document.setdefault("paths", {}).values():
        for holder in (item, *(each for each in item.values() if isinstance(each, dict))):
            every += holder.get("parameters") or ()
    for parameter in (each for each in every if "$ref" not in each):
        parameter["in"] = place_of(parameter, _SWAGGER_PLACES)
    paths: dict[str, dict[str, Any]] = {}
    schemas: dict[str, Any] = {}
    try:
        outcomes = list(schemathesis.openapi.from_dict(document).get_all_operations())
    except schemathesis.errors.SchemathesisError as error:
        raise ValueError(" ".join(str(error).split())) from None
    for outcome in outcomes:
        result: Any = outcome
        if hasattr(result, "ok"):
            operation = result.ok()
            converted = _converted(operation, schemas)
        else:
            operation = result.err()
            converted = {"parameters": [{"x-error": str(operation)}]}
        paths.setdefault(operation.path, {})[operation.method.lower()] = converted
    schemes = {
        name: scheme | {"flows": {scheme.get("flow"): scheme}, "scheme": scheme.get("type")}
        for name, scheme in document.get("securityDefinitions", {}).items()
    }
    return document | {
        "servers": [{"url": document.get("basePath", "")}],
        "paths": paths,
        "components": {"securitySchemes": schemes},
        "x-bundled": schemas,
    }


def _converted(operation: Any, schemas: dict[str, Any]) -> dict[str, Any]:
    parameters = []
    for each in operation.iter_parameters():
        style = _STYLES.get(each.definition.get("collectionFormat", "csv"))
        sending = {"style": style, "explode": False} if style else {}
        parameters.append(each.definition | {"schema": each.raw_schema} | sending)
    content = {}
    for body in operation.body:
        content[body.media_type] = {"schema": (schema := dict(body.raw_schema))}
        schemas |= schema.pop("x-bundled", {})
    converted = {"parameters": parameters, "requestBody": {"content": content}, "responses": {}}
    return dict(operation.definition.raw) | converted
