"""Every public name of the release can still be imported, and called as it was then."""

import ast
import json
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.stacks import RELEASE
from headroom_runtime.plan import Machine, make_plan
from headroom_runtime.project import Project
from headroom_runtime.rundir import RunDir
from headroom_runtime.settings import Settings
from tests.support.projects import ENVIRON, ROOT, git

PACKAGES = {"runtime": "headroom_runtime", "loadtest/src": "headroom"}


def definitions(body):
    """Each public name that a module or class defines, with a function's parameters."""
    for node in body:
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            yield node.name, None
            yield from ((f"{node.name}.{name}", more) for name, more in definitions(node.body))
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            if not node.name.startswith("_") or node.name in ("__init__", "__call__"):
                yield node.name, parameters(node.args)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                names = [part.id for part in ast.walk(target) if isinstance(part, ast.Name)]
                yield from ((name, None) for name in names if not name.startswith("_"))


def parameters(arguments):
    positional = [argument.arg for argument in arguments.posonlyargs + arguments.args]
    required = len(positional) - len(arguments.defaults)
    return positional, required, [argument.arg for argument in arguments.kwonlyargs]


def released_names():
    modules = {}
    for folder, package in PACKAGES.items():
        for path in git(
            ROOT, "ls-tree", "-r", "--name-only", RELEASE, f"{folder}/{package}"
        ).split():
            # A __main__ is a command, and importing it would run it.
            if path.endswith(".py") and not path.endswith("__main__.py"):
                parts = Path(path).relative_to(folder).with_suffix("").parts
                source = ast.parse(git(ROOT, "show", f"{RELEASE}:{path}"))
                modules[".".join(parts).removesuffix(".__init__")] = dict(definitions(source.body))
    return modules


def test_no_public_name_or_parameter_is_lost():
    released = released_names()
    assert "Wrapper.__call__" in released["headroom_runtime.worker.wsgi"]
    assert "read" in released["headroom.result"]
    # The workers' modules read their run folder when they are imported.
    plan = make_plan(Settings(), Project(ROOT, "shop:app", "wsgi"), Machine(1, None, 4096, False))
    folder = RunDir.create(plan).path
    environ = {"HEADROOM_RUN_DIR": str(folder), "HEADROOM_GENERATION": "blue"}
    environ |= {"PYTHONPATH": str(ROOT / "runtime"), "LOCUST_SKIP_MONKEY_PATCH": "1"}
    invented = {"headroom.result": {"never_there": None, "read": [["a", "b"], 2, []]}}
    try:
        lost, seen_to_fail = (
            subprocess.run(
                [sys.executable, Path(__file__).with_name("lost_names.py")],
                input=json.dumps(names),
                env=ENVIRON | environ,
                capture_output=True,
                text=True,
            )
            for names in (released, invented)
        )
    finally:
        shutil.rmtree(folder)
    assert (lost.returncode, lost.stdout) == (0, ""), lost.stderr
    assert len(seen_to_fail.stdout.splitlines()) == 2
