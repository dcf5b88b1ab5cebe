"""The versions of other packages whose insides the optional features were tested against."""

import logging
from functools import cache
from importlib import metadata

from packaging.specifiers import SpecifierSet

KNOWN: dict[str, str] = {
    "psycopg": ">=3.3.11,<3.4",
    "sqlalchemy": ">=2.1,<2.2",
}


@cache
def is_known(distribution: str, feature: str) -> bool:
    """Whether `feature`, which only adds a label, a cost or a shortcut, may be switched on."""
    known = KNOWN[distribution]
    try:
        version = metadata.version(distribution)
        if SpecifierSet(known).contains(version, prereleases=True):
            return True
    except (metadata.PackageNotFoundError, ValueError):
        version = "of no known version"
    logging.getLogger("worker").warning(
        "%s is off, as it needs %s%s and this one is %s", feature, distribution, known, version
    )
    return False
