"""Modules of the two packages import in one direction, counting imports for types too."""

import ast
from graphlib import TopologicalSorter

import pytest

from tests.support.projects import ROOT


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((f"{node.module}.{alias.name}", node.module) for alias in node.names)


@pytest.mark.parametrize("package", ["runtime/headroom_runtime", "loadtest/src/headroom"])
def test_no_modules_import_each_other_in_a_circle(package):
    root, modules = ROOT / package, {}
    for path in root.rglob("*.py"):
        parts = path.relative_to(root.parent).with_suffix("").parts
        modules[".".join(parts).removesuffix(".__init__")] = path
    graph = {
        name: {full if full in modules else module for full, module in imported(path)}
        for name, path in modules.items()
    }
    assert any(needs & modules.keys() for needs in graph.values())
    TopologicalSorter(graph).prepare()  # its error names the circle
