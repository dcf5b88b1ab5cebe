"""The versions of other packages whose insides the optional features were tested against."""

import logging
from functools import cache
from importlib import metadata

from packaging.specifiers import SpecifierSet

KNOWN: dict[str, str] = {
    "alembic": ">=1.18",
    "fastapi": "<1",
    "psycopg": ">=3.3.11,<3.4",
    "sqlalchemy": ">=2.1,<2.2",
}
# Of those whose methods are wrapped, for labels, costs and spans.
WRAPPED = {
    "aiohttp": "<4",
    "asyncpg": "<1",
    "django": "<7",
    "httpx": "<1",
    "httpx2": "<3",
    "psycopg": "<4",
    "psycopg_pool": "<4",
    "redis": "<9",
    "requests": "<3",
    "sqlalchemy": "<3",
}


@cache
def is_known(distribution: str, feature: str, known: str = "") -> bool:
    """Whether `feature`, which only adds a label, a cost or a shortcut, may be switched on."""
    known = known or KNOWN[distribution]
    try:
        version = metadata.version(distribution)
        if SpecifierSet(known).contains(version, prereleases=True):
            return True
    except (ImportError, OSError, ValueError):
        version = "of no known version"
    logging.getLogger("worker").warning(
        "%s is off, as it needs %s%s and this one is %s", feature, distribution, known, version
    )
    return False
