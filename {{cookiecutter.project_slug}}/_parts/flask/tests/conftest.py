import httpx2
import pytest

from {{ cookiecutter.__package }}.app import create_app


@pytest.fixture
def app():
    return create_app()


@pytest.fixture
def client(app):
    with httpx2.Client(transport=httpx2.WSGITransport(app), base_url="http://test") as client:
        yield client
