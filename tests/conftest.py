import os

import pytest
from hypothesis import settings

from tests.support.projects import FRAMEWORKS, installed

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    return base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base


@pytest.fixture(scope="module", params=FRAMEWORKS)
def framework(request):
    return request.param


@pytest.fixture(scope="module")
def project(shared_folder, framework):
    """Installed and shared: tests must not change it."""
    return installed(shared_folder, framework)
