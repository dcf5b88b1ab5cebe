import os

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


def pytest_collection_modifyitems(items):
    """Only what is marked also runs with WORKER_MODEL=threads, unless ALL_ON_THREADS is set."""
    if not os.environ.get("ALL_ON_THREADS"):
        items[:] = [
            item
            for item in items
            if item.get_closest_marker("threads")
            or getattr(getattr(item, "callspec", None), "params", {}).get("framework") != "threads"
        ]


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
