import os
from zlib import crc32

import pytest
from hypothesis import settings

from tests.support.projects import FRAMEWORKS, installed
from tests.support.serving import OnThreads, Serve

collect_ignore = ["release/own_code"]  # a generated service runs these

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    return base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base


@pytest.fixture(scope="module", params=[*FRAMEWORKS, "threads"])
def framework(request):
    return OnThreads("flask") if request.param == "threads" else request.param


def _parameters(item):
    return getattr(getattr(item, "callspec", None), "params", {})


def _is_left_to_its_twin(item):
    """The choice follows from the test's name and other parameters, so it is the same each time."""
    if (framework := _parameters(item).get("framework")) not in FRAMEWORKS:
        return False
    return framework == FRAMEWORKS[crc32(item.name.replace(framework, "").encode()) % 2]


def _is_wanted(item):
    if _parameters(item).get("framework") == "threads":
        return item.get_closest_marker("threads") or os.environ.get("ALL_ON_THREADS")
    return os.environ.get("THOROUGH") or not (
        item.get_closest_marker("thorough")
        or (item.get_closest_marker("either_framework") and _is_left_to_its_twin(item))
    )


def pytest_collection_modifyitems(items):
    items[:] = filter(_is_wanted, items)


@pytest.fixture(scope="module")
def project(shared_folder, framework):
    """Installed and shared: tests must not change it."""
    return installed(shared_folder, framework)


@pytest.fixture
def serve(project, framework, tmp_path):
    """Not started yet."""
    serve = Serve(project, framework, tmp_path)
    yield serve
    serve.close()
    if serve.log_file.exists():
        print(
            *(x[:1500] for x in serve.lines_of("serve.log")[:5000] if '"access"' not in x[:99]),
            sep="\n",
        )


@pytest.fixture(scope="module")
def running(project, framework, tmp_path_factory):
    """Started with the default limits, for the tests of a module to share."""
    serve = Serve(project, framework, tmp_path_factory.mktemp("running"))
    yield serve.start()
    serve.close()
