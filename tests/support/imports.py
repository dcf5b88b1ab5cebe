"""Read what a package's modules import of each other, for types and inside functions too."""

import ast
from importlib.util import resolve_name


def modules_of(package):
    """Each file, by its name inside the package. A folder's name stands for its `__init__.py`."""
    files = {path: path.relative_to(package).with_suffix("") for path in package.rglob("*.py")}
    return {
        ".".join(part for part in name.parts if part != "__init__"): path
        for path, name in sorted(files.items())
    }


def imported_names(package, path):
    """The name that each import binds, and the full name of what it imports."""
    folder = ".".join(path.parent.relative_to(package.parent).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((each.asname or each.name, each.name) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), folder)
            yield from ((x.asname or x.name, f"{origin}.{x.name}") for x in node.names)


def imports_by_module(package):
    modules, graph = modules_of(package), {}
    for name, path in modules.items():
        graph[name] = set()
        for _, imported in imported_names(package, path):
            top, _, inner = imported.partition(".")
            if top == package.name:
                graph[name].add(inner if inner in modules else inner.rpartition(".")[0])
    return graph
