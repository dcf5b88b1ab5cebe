"""Print what is wrong with insides.toml. It is a program, as it imports every library."""

import ast
import inspect
import json
import pkgutil
import re
import sys
import tomllib
from contextlib import suppress
from importlib import import_module
from pathlib import Path

KINDS = ("private", "patched", "undocumented")
# Python's manual offers these, for use or for replacing.
DOCUMENTED = {
    *("_exit", "_getframe", "_current_frames", "_thread", "_replace", "_asdict", "_fields"),
    *("breakpointhook", "excepthook", "unraisablehook", "stderr"),
}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name != "_"


def source_of(owner):
    sources = []
    for each in getattr(owner, "__mro__", [owner]):
        with suppress(OSError, TypeError):  # it is written in C
            sources.append(inspect.getsource(each))
    return "".join(sources)


def missing(listed):
    """Of the libraries that are installed here. An app may bring the others."""
    for place, entry in listed.items():
        with suppress(ModuleNotFoundError):
            import_module(place.partition(":")[0].partition(".")[0])
            owner = pkgutil.resolve_name(place)
            for name in (name for kind in KINDS for name in entry.get(kind, ())):
                word = rf"(?<!\w){re.escape(name)}(?!\w)"
                if name not in dir(owner) and not re.search(word, source_of(owner)):
                    yield f"{place} no longer has {name}"


def foreign_imports(tree, package):
    """The name that each has here, and its own dotted name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                dotted = f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".")
                if dotted.partition(".")[0] != package:
                    yield (alias.asname or alias.name).partition(".")[0], dotted


def root_of(node):
    while isinstance(node, ast.Attribute):
        node = node.value
    return getattr(node, "id", None)


def used(trees, package):
    """Private names that the package does not define, and attributes that it sets on imports."""
    ours, private = set(), set()
    for tree in trees:
        imports = dict(foreign_imports(tree, package))
        yield from filter(is_private, ".".join(imports.values()).split("."))
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                ours.add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                ours.add(node.id)
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                if root_of(node) in imports:
                    yield node.attr
                ours.add(node.attr)
            elif isinstance(node, ast.Attribute) and is_private(node.attr):
                private.add(node.attr)
    yield from private - ours


def overridden(module):
    """Private names that one of its classes shares with a base from another package."""
    package = module.__name__.partition(".")[0]
    for _, kind in inspect.getmembers(module, inspect.isclass):
        if kind.__module__ == module.__name__:
            words = set(filter(is_private, re.findall(r"\w+", inspect.getsource(kind))))
            for base in kind.__mro__[:-1]:
                if base.__module__.partition(".")[0] not in (package, "builtins"):
                    yield from words & {*vars(base), *re.findall(r"self\.(\w+)", source_of(base))}


def unlisted(listed, folder):
    sys.path.insert(0, str(folder.parent))
    paths = sorted(folder.rglob("*.py"))
    found = set(used([ast.parse(path.read_text()) for path in paths], folder.name))
    for path in (each for each in paths if not each.stem.startswith("__")):
        parts = path.relative_to(folder.parent).with_suffix("").parts
        found.update(overridden(import_module(".".join(parts))))
    names = {name for entry in listed.values() for kind in KINDS for name in entry.get(kind, ())}
    names |= set(re.findall(r"\w+", " ".join(listed)))
    return sorted(f"{name} is not listed" for name in found - names - DOCUMENTED)


if __name__ == "__main__":
    listed = tomllib.loads(Path(sys.argv[1]).read_text())
    print(json.dumps(unlisted(listed, Path(sys.argv[2])) if sys.argv[2:] else [*missing(listed)]))
