"""The shape of the two packages. Each check is also shown a made-up package that breaks it."""

import ast
import math
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

import pytest

from tests.support.files import write
from tests.support.imports import imported_names, imports_by_module, modules_of
from tests.support.projects import ROOT

# From the ground up. A module imports from its own floor or a lower one.
FLOORS = {
    "headroom_runtime": [
        "__init__ config errors logs plan project redaction rundir",
        "admission telemetry tooling",
        "outbound postgres",
        "worker",
        "serve",
        "control trial vendoring",
        "__main__",
    ],
    "headroom": [
        "__init__ errors options result wire",
        "analysis",
        "targets",
        "engine helpers load report",
        "commands",
        "cli pod",
        "__main__",
    ],
    "made_up": ["low", "high"],
}
PACKAGES = [ROOT / "runtime/headroom_runtime", ROOT / "loadtest/src/headroom"]
MOST_MODULES = 7
PROMISED_FORWARDER = ROOT / "runtime/headroom_runtime/outbound/__init__.py"


def imports_between_siblings(package):
    """For each folder, what imports what in it. A subfolder counts as one, with all inside it."""
    modules, graphs = modules_of(package), defaultdict(lambda: defaultdict(set))
    places = {name: x.relative_to(package).with_suffix("").parts for name, x in modules.items()}
    for name, imported in imports_by_module(package).items():
        for other in imported:
            folder = package.name
            for mine, theirs in zip(places[name], places[other], strict=False):
                if mine != theirs:
                    graphs[folder][mine].add(theirs)
                    break
                folder += f"/{mine}"
    return graphs


def imports_that_go_up(package):
    floor = {name: n for n, names in enumerate(FLOORS[package.name]) for name in names.split()}
    tops = {name: name.partition(".")[0] or "__init__" for name in modules_of(package)}
    if differing := set(tops.values()) ^ floor.keys():
        yield f"the table and the package differ in {sorted(differing)}"
    for name, imported in imports_by_module(package).items():
        for other in sorted(imported):
            if floor.get(tops[other], 0) > floor.get(tops[name], math.inf):
                yield f"{name} imports {other}"


def circles(package):
    for folder, graph in imports_between_siblings(package).items():
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            yield f"{folder}: {', '.join(sorted(set(error.args[1])))}"


def crowded_folders(package):
    for folder in sorted({path.parent for path in modules_of(package).values()}):
        names = {path.stem for path in folder.glob("*.py")} - {"__init__", "__main__"}
        if len(names) > MOST_MODULES:
            yield f"{folder.relative_to(package.parent)} has {len(names)} modules"


def only_names_a_thing(statement):
    match statement:
        case ast.Import() | ast.ImportFrom() | ast.Assign([ast.Name("__all__")]):
            return True
        case ast.Assign([ast.Name()], ast.Name() | ast.Attribute()):
            return True
    return False


def forwarding_modules(package):
    for name, path in modules_of(package).items():
        tree = ast.parse(path.read_text())
        body = tree.body[1:] if ast.get_docstring(tree) else tree.body
        if body and all(map(only_names_a_thing, body)) and path != PROMISED_FORWARDER:
            yield f"{name} only forwards names"


def assignments_to_other_modules(package):
    modules = modules_of(package)
    ours = {f"{package.name}.{name}".rstrip(".") for name in modules}
    for name, path in modules.items():
        bound = dict(imported_names(package, path))
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Attribute(owner, _, ast.Store() | ast.Del()):
                    pass
                case ast.Call(ast.Name("setattr" | "delattr"), [owner, *_]):
                    pass
                case _:
                    continue
            first, dot, rest = (text := ast.unparse(owner)).partition(".")
            if bound.get(text, bound.get(first, "") + dot + rest) in ours:
                yield f"{name} assigns to {text}"


CHECKS = [
    imports_that_go_up,
    circles,
    crowded_folders,
    forwarding_modules,
    assignments_to_other_modules,
]


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
@pytest.mark.parametrize("check", CHECKS)
def test_the_packages_have_no(check, package):
    faults = list(check(package))
    assert not faults, "\n".join(faults)


SOUND = {
    "low/a.py": "VALUE = 1",
    "low/b/c.py": "from made_up.low.a import VALUE\nprint(VALUE)",
    "high.py": "from made_up.low import a\nprint(a)",
}


@pytest.mark.parametrize(
    ("files", "faults"),
    [
        ({}, []),
        ({"new.py": ""}, ["the table and the package differ in ['new']"]),
        (
            {"low/d.py": "def late():\n    from made_up import high"},
            ["low.d imports high", "made_up: high, low"],
        ),
        (  # no two modules import each other, but a module and a folder do
            {"low/a.py": "if TYPE_CHECKING:\n    from .b.d import T", "low/b/d.py": "T = 1"},
            ["made_up/low: a, b"],
        ),
        ({f"low/m{n}.py": "" for n in range(6)}, []),
        ({f"low/m{n}.py": "" for n in range(7)}, ["made_up/low has 8 modules"]),
        (
            {"low/old.py": '"""Moved."""\nfrom made_up.low import a\nVALUE = a.VALUE'},
            ["low.old only forwards names"],
        ),
        ({"high.py": "from made_up.low import a as x\nx.VALUE += 1"}, ["high assigns to x"]),
        (
            {"high.py": "import made_up.low.a\nsetattr(made_up.low.a, 'VALUE', 2)"},
            ["high assigns to made_up.low.a"],
        ),
    ],
)
def test_each_fault_is_found(tmp_path, files, faults):
    package = write(tmp_path / "made_up", SOUND | files)
    assert [fault for check in CHECKS for fault in check(package)] == faults
