"""Read {module: {name: parameters}} as JSON, and print each that today's code does not honour."""

import inspect
import json
import sys
from importlib import import_module


def find(owner, dotted):
    for name in dotted.split("."):
        # A field with no default is only an annotation.
        fields = {
            key for kind in getattr(owner, "__mro__", ()) for key in inspect.get_annotations(kind)
        }
        owner = inspect.getattr_static(owner, name, *([None] if name in fields else []))
    return inspect.unwrap(owner) if inspect.isroutine(owner) else owner


def check_call(function, positional, required, keywords):
    signature = inspect.signature(function)
    pairs = zip(positional, signature.parameters, strict=False)
    if any(old != new and not old.startswith("_") for old, new in pairs):
        raise TypeError(f"its parameters were {positional}")
    for given in (positional[:required], positional):
        signature.bind(*given, **dict.fromkeys(keywords))


for module, names in json.load(sys.stdin).items():
    imported = import_module(module)
    for name, parameters in names.items():
        try:
            found = find(imported, name)
            if parameters and inspect.isfunction(found):
                check_call(found, *parameters)
        except (AttributeError, TypeError) as error:
            print(f"{module}.{name}: {error}")
