"""The image lacks the development tools, so nothing that runs there may need them."""

import compileall
import shutil
import sys

import pytest

from tests.support.imports import imports_by_module
from tests.support.projects import ROOT, run

PACKAGE = ROOT / "runtime/headroom_runtime"


@pytest.fixture(scope="module")
def pruned(tmp_path_factory):
    copy = tmp_path_factory.mktemp("image") / PACKAGE.name
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(copy, quiet=1)
    run([sys.executable, copy / "tooling/prune_runtime.py"], ROOT)
    return copy


def test_what_is_left_imports_nothing_that_is_gone_even_inside_a_function(pruned):
    whole, left = imports_by_module(PACKAGE), imports_by_module(pruned).keys()

    assert {"serve.cli", "serve.job.cli", "postgres.migrate"} <= left
    assert {"trial", "control.debug", "vendoring.unvendor", "postgres.local"}.isdisjoint(left)
    assert not {(name, other) for name in left for other in whole[name] if other not in left}


def test_no_bytecode_outlives_its_source(pruned):
    compiled = {x.parents[1] / f"{x.name.partition('.')[0]}.py" for x in pruned.rglob("*.pyc")}
    assert compiled == set(pruned.rglob("*.py"))
