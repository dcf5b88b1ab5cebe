"""Read names as JSON, and print the parameters of each one that the code on the path has.

A class also gives its fields, and those of its members that are among the given words.
"""

import dataclasses
import inspect
import json
import re
import sys
import typing
from contextlib import suppress
from pkgutil import resolve_name


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("headroom")


def is_required(parameter):
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic


def parameters(thing):
    if inspect.isclass(thing):
        thing = thing.__init__
    if not (callable(thing) and is_ours(thing)):
        return None
    found = inspect.signature(thing).parameters.values()
    return [(each.name, each.kind, is_required(each)) for each in found]


def fields(name, kind):
    for inner in typing.get_args(kind):
        yield from fields(name, inner)
    if dataclasses.is_dataclass(kind):
        for field, hint in typing.get_type_hints(kind).items():
            yield f"{name}.{field}"
            yield from fields(f"{name}.{field}", hint)


def describe(name, thing, words):
    yield name, parameters(thing)
    if inspect.isclass(thing):
        yield from ((field, None) for field in fields(name, thing))
        for base in filter(is_ours, thing.__mro__):
            attributes = re.findall(r"self\.(\w+)(?=[,:]| =)", inspect.getsource(base))
            for member in words & {*vars(base), *inspect.get_annotations(base), *attributes}:
                yield f"{name}.{member}", parameters(getattr(thing, member, None))


given, described = json.load(sys.stdin), {}
for name in given["names"]:
    with suppress(ImportError, AttributeError):
        described |= describe(name, resolve_name(name), set(given["words"]))
print(json.dumps(described))
