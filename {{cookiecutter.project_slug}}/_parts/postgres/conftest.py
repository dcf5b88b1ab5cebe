"""The tests get a database of their own, and each test finds its tables empty."""

import secrets
from contextlib import nullcontext

import psycopg
import pytest
from alembic import command

from headroom_runtime.postgres import local
from headroom_runtime.postgres.migrate import alembic_config
from headroom_runtime.postgres.settings import DatabaseSettings

from {{ cookiecutter.__package }}.models import Base


def connect():
    return psycopg.connect(**DatabaseSettings.load().parameters(), autocommit=True)


@pytest.fixture(scope="session")
def database():
    """Made on DATABASE_URL's server, whose own data is not touched, or else on a local one."""
    given, name = DatabaseSettings.load().database_url, f"test_{secrets.token_hex(6)}"
    with nullcontext(given) if given else local.scratch() as url, pytest.MonkeyPatch.context() as p:
        p.setenv("DATABASE_URL", url)
        p.delenv("DATABASE_URL_FILE", raising=False)
        with connect() as server:
            server.execute(f"CREATE DATABASE {name}")
            try:
                p.setenv("DATABASE_URL", f"{url}{'&' if '?' in url else '?'}dbname={name}")
                with connect() as connection:
                    assert connection.info.dbname == name
                    command.upgrade(alembic_config(), "head")
                    yield connection
            finally:
                server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(autouse=True)
def empty_tables(database):
    for table in reversed(Base.metadata.sorted_tables):
        database.execute(str(table.delete()))
