import pytest
from fastapi.testclient import TestClient

from {{ cookiecutter.__package }}.app import create_app


@pytest.fixture
def app():
    return create_app()


@pytest.fixture
def client(app):
    with TestClient(app, raise_server_exceptions=False) as client:
        yield client
