"""Turn a schema into Python code for a valid value. Text from the schema only goes through repr."""

import json
import math
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator

from headroom.commands.scenario.api.client import Unusable
from headroom.commands.scenario.api.description import is_file
from headroom.commands.scenario.api.replies import SECRET
from headroom.commands.scenario.code.script import helpers
from headroom.helpers.bodies import MEDIA_TYPES

DEEPEST, MOST_VALUES, SAMPLES, LONGEST_EXAMPLE = 12, 500, 200, 60
FORMATS = {
    "date": "2035-01-15",
    "date-time": "2035-01-15T12:00:00Z",
    "time": "12:00:00Z",
    "duration": "P1D",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "hostname": "example.com",
    "byte": "dGVzdA==",
    "decimal": "1",
    "email": "load@example.com",
    "uri": "https://example.com/",
    "uuid": "3f2c8a1e-5b7d-4c9a-8e6f-1a2b3c4d5e6f",
}
FRESH_FORMATS = {
    "email": 'f"{unique()}@example.com"',
    "uri": 'f"https://example.com/{unique()}"',
    "uuid": "str(uuid4())",
    "password": "new_password()",
}
# A change to one of these may change an item's address, or who can use it.
DELICATE = re.compile(r"(?i)title|^(user_?)?name$|slug|e?mail|pass|role|status|^is_|^is[A-Z]|id$")
PICTURE = re.compile(r"(?i)image|photo|picture|avatar|logo|icon|cover|thumb")
RULES = "type minLength maxLength pattern minimum maximum multipleOf".split()  # noqa: SIM905


@dataclass(frozen=True)
class Style:
    """One way to fill in a request. They are tried in the order of STYLES."""

    trusts_examples: bool = True
    random_numbers: bool = False
    fills_optional: bool = False
    option: int = 0  # of oneOf and anyOf
    has_brackets: bool = False  # round a form's nested fields, if the description does not say
    file: str = ""


STYLES = [
    Style(),
    Style(trusts_examples=False),
    Style(trusts_examples=False, random_numbers=True),
    Style(fills_optional=True),
    Style(option=-1),
    Style(has_brackets=True),
    *(Style(file=kind) for kind in MEDIA_TYPES),
]


def literal(value: object) -> str:
    return repr(json.loads(json.dumps(value, default=dict), parse_constant=str))


@dataclass
class Values:
    style: Style
    is_fresh: bool
    """Fresh text differs with each request, as a field may have to be unique."""
    id_for: Callable[[str], str | None]
    """Gives the code for a real id, if a field of that name wants one."""
    new_keys: Collection[str] = ()
    """They name what is being made, and are random: a POST may replace an item with its key."""
    known: Mapping[str, str] = field(default_factory=dict)
    """The code for some fields, by their names."""
    keeps_to_required: bool = True
    """Whether a field that is known is still left out if it is optional."""
    made: int = 0

    def code(self, schema: Any, name: str = "", depth: int = 0) -> str:
        self.made += 1
        if depth > DEEPEST or self.made > MOST_VALUES:
            raise Unusable("its smallest valid request is too large, or has no end")
        schema = self._flat(schema, depth)
        if name in self.known and "properties" not in schema:
            return self.known[name]
        if is_file(schema):
            return self.file(f"{schema.get('contentMediaType')} {name}")
        if "const" in schema:
            return literal(schema["const"])
        if options := [each for each in schema.get("enum") or () if each is not None]:
            return literal(options[0])
        if schema.get("type") == "object" or "properties" in schema:
            return self._object(schema, depth)
        if schema.get("type") == "array":
            count = min(schema.get("minItems") or int(depth < 4), schema.get("maxItems", math.inf))
            items = schema.get("prefixItems") or (schema.get("items") for _ in range(count))
            return f"[{', '.join(self.code(each, name, depth + 1) for each in items)}]"
        if real := self.id_for(name):
            return f"str({real})" if schema.get("type") == "string" else real
        if name in self.new_keys and depth == 1:
            random = Style(trusts_examples=False, random_numbers=True)
            return Values(random, True, self.id_for)._scalar(schema, name)
        return self._scalar(schema, name)

    def file(self, hints: str) -> str:
        kinds = [kind for kind, media in MEDIA_TYPES.items() if kind in hints or media in hints]
        likely = kinds[0] if kinds else "png" if PICTURE.search(hints) else "txt"
        return f"upload({self.style.file or likely!r}, UPLOAD_BYTES)"

    def fields(self, schema: Any, depth: int = 0) -> dict[str, Any]:
        """Its plain fields, and those of what it wraps."""
        found: dict[str, Any] = {}
        for name, each in self._flat(schema, 0).get("properties", {}).items():
            if "properties" not in (flat := self._flat(each, 0)):
                found[str(name)] = flat
            elif not depth:
                found |= self.fields(flat, 1)
        return found

    def _flat(self, given: Any, depth: int) -> dict[str, Any]:
        """One schema, with its allOf merged, and one of its alternatives chosen."""
        if depth > DEEPEST * 2:
            raise Unusable("its schema refers to itself without end")
        schema = dict(given) if isinstance(given, dict) else {}
        for word, value in schema.items():
            if isinstance(value, str) and word.startswith(("min", "max", "exclusive", "multiple")):
                with suppress(ValueError):  # a number in quotes
                    schema[word] = json.loads(value)
        parts = list(schema.pop("allOf", ()))
        for word in ("oneOf", "anyOf"):
            if options := [each for each in schema.pop(word, ()) if each.get("type") != "null"]:
                chosen = options[self.style.option]
                parts += [chosen, *_tag(schema, chosen)]
        for part in (self._flat(each, depth + 1) for each in parts):
            fields, more = schema.get("properties", {}), part.pop("properties", {})
            if fields or more:
                both = {
                    name: {"allOf": [fields[name], more[name]]} for name in fields if name in more
                }
                schema["properties"] = {**fields, **more, **both}
            required = [*schema.get("required", ()), *part.get("required", ())]
            schema = part | schema | {"required": required}
        if isinstance(kinds := schema.get("type"), list):
            schema["type"] = next((kind for kind in kinds if kind != "null"), "null")
        return schema

    def _object(self, schema: dict[str, Any], depth: int) -> str:
        fields = schema.get("properties", {})
        names = list(dict.fromkeys(schema.get("required", ())))
        optional = [name for name in fields if name not in names and name != "id"]
        optional = [name for name in optional if not self._flat(fields[name], 0).get("readOnly")]
        names = [name for name in names if not self._flat(fields.get(name), 0).get("readOnly")]
        # A body that holds nothing but one object wraps it, as {"user": {...}} does.
        is_outermost = not depth or (depth == 1 and self.made == 2)
        wanted = [
            name
            for name in optional
            if (self.style.fills_optional and is_outermost)
            or (name in self.known and not self.keeps_to_required)
            or is_file(self._flat(fields[name], 0))
        ]
        names += wanted
        optional = sorted(set(optional) - set(wanted), key=lambda x: (_is_delicate(x), str(x)))
        names += optional[: max(schema.get("minProperties", is_outermost) - len(names), 0)]
        pairs = (
            f"{str(name)!r}: {self.code(fields.get(name), str(name), depth + 1)}" for name in names
        )
        return f"{{{', '.join(pairs)}}}"

    def _scalar(self, schema: dict[str, Any], name: str) -> str:
        rules = _rules(schema)
        text = json.dumps(rules)
        fitting = (code for code in self._candidates(schema, rules, name) if _fits(code, text))
        return next(fitting, None) or _searched(rules, name)

    def _candidates(
        self, schema: dict[str, Any], rules: dict[str, Any], name: str
    ) -> Iterator[str]:
        """Plain ones, since a person will read them."""
        listed = schema.get("examples") if isinstance(schema.get("examples"), list) else []
        given = (schema.get("example"), *(listed or ()), schema.get("default"))
        is_secret = SECRET.search(name) and rules.get("type") in ("string", None)
        examples = [literal(each) for each in given if each is not None and not is_secret]
        if self.style.trusts_examples:
            yield from (each for each in examples if len(each) <= LONGEST_EXAMPLE)
        if (kind := rules.get("type")) in ("integer", "number"):
            low = rules.get("minimum", rules.get("exclusiveMinimum", 0) + 1)
            high = rules.get("maximum", rules.get("exclusiveMaximum", 2**31) - 1)
            if self.is_fresh and self.style.random_numbers:
                yield f"random.randint({math.ceil(low)}, {math.floor(high)})"
            yield from map(literal, (1, math.ceil(low), low, high, rules.get("multipleOf")))
        elif kind == "boolean":
            yield "True"
        else:
            yield from self._texts({"format": schema.get("format")} | rules, name)
        yield from examples

    def _texts(self, schema: dict[str, Any], name: str) -> Iterator[str]:
        hinted = re.search(r"email|password|url$|date$", name.lower())
        form = str(schema.get("format") or (hinted[0] if hinted else ""))
        form = re.sub(r"\d$", "", form) if form.startswith("uuid") else form.replace("url", "uri")
        if self.is_fresh and form in FRESH_FORMATS:
            yield FRESH_FORMATS[form]
        if text := FORMATS.get(form):
            is_later = re.search("end|until|^to$|_to$|out$", name.lower())
            yield repr(text.replace("-15", "-16") if is_later else text)
        length = int(min(max(12, schema.get("minLength", 0)), schema.get("maxLength", 10_000)))
        if not self.is_fresh:
            shortest = min(max(schema.get("minLength", 1), 1), 10_000)
            yield from (repr(character * shortest) for character in "1a")
            return
        unique = "unique()" if length == 12 else f"unique({length})"
        yield from (unique, f"{unique}.upper()")
        if pattern := schema.get("pattern"):
            yield f"xeger({str(pattern)!r})"


def _is_delicate(name: object) -> bool:
    return bool(DELICATE.search(str(name)))


@cache
def _fits(code: str, rules: str) -> bool:
    validator = Draft202012Validator(json.loads(rules))
    with suppress(Exception):  # such as a pattern that Python cannot read
        compiled, samples = compile(code, "<value>", "eval"), range(SAMPLES if "(" in code else 1)
        return all(validator.is_valid(eval(compiled, helpers())) for _ in samples)
    return False


def _tag(schema: dict[str, Any], option: Any) -> list[dict[str, Any]]:
    """What a discriminator asks of the chosen alternative."""
    reference = getattr(option, "__reference__", {}).get("$ref")
    rule = schema.get("discriminator")
    if not (reference and rule):
        return []
    names = {target: tag for tag, target in rule.get("mapping", {}).items()}
    tag, field = names.get(reference, reference.rpartition("/")[2]), rule["propertyName"]
    return [{"properties": {field: {"enum": [tag]}}, "required": [field]}]


def _rules(schema: dict[str, Any]) -> dict[str, Any]:
    rules = {word: schema[word] for word in RULES if word in schema}
    for bound in ("minimum", "maximum"):
        word = f"exclusive{bound.title()}"
        if schema.get(word) is True:  # as OpenAPI 3.0 writes it
            rules[word] = rules.pop(bound, None)
        elif schema.get(word, False) is not False:
            rules[word] = schema[word]
    for word in [each for each in rules if each.lower().endswith(("imum", "length"))]:
        if type(rules[word]) not in (int, float) or not math.isfinite(rules[word]):
            del rules[word]  # such as Infinity
    try:
        re.compile(rules.get("pattern", ""))
    except re.error:  # the service will judge
        del rules["pattern"]
    return rules


def _searched(rules: dict[str, Any], name: str) -> str:
    from hypothesis import find, settings  # slow to load, and seldom needed
    from hypothesis.errors import HypothesisException
    from hypothesis_jsonschema import from_schema

    options = settings(database=None, derandomize=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            return literal(find(from_schema(rules), lambda _: True, settings=options))
    except HypothesisException:
        raise Unusable(f"no value fits its field {name}") from None
