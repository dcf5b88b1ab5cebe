import pytest

from tests.support.cruft import LATEST_RELEASE, checkout


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The template as it was last released. Tests must not change it."""
    return checkout(tmp_path_factory.mktemp("released"), LATEST_RELEASE)
