"""Keep a load away from the databases and other stores that `.env` names."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from headroom_runtime.config.settings import from_file
from headroom_runtime.errors import ConfigError
from headroom_runtime.project import Project, with_dotenv

# Set where DATABASE_URL is not the user's, and a load may have a seeded database in its place.
IS_SCRATCH = "HEADROOM_SCRATCH_DATABASE"
DATABASE_SETTINGS = ("DATABASE_URL", "DATABASE_URL_FILE")
_NOT_STARTED_YET = "postgresql://not-started-yet.invalid/"
_WITHOUT_TABLES = re.compile("redis|valkey|mongo|amqp", re.IGNORECASE)
STORE_HOST = re.compile(r"(.*_)?(DB|DATABASE|POSTGRES|MYSQL|MONGO|REDIS)_(HOST|SERVER)")
STORE_URL = re.compile(
    r"(postgres(ql)?|postgis|mysql|mariadb|mssql|oracle|sqlite|mongodb|rediss?|valkeys?|amqps?)"
    r"(\+\w+)?://"
)


def stored_database(root: Path) -> dict[str, str]:
    """What `.env` says of the database. It is for development, and its rows may matter."""
    others = {name: value for name, value in os.environ.items() if name not in DATABASE_SETTINGS}
    return {k: v for k, v in with_dotenv(root, others).items() if k in DATABASE_SETTINGS}


def dotenv_guard(root: Path) -> dict[str, str]:
    """Keeps an app's own `load_dotenv(override=True)` from bringing that database back."""
    return {"PYTHON_DOTENV_DISABLED": "1"} if stored_database(root) else {}


@contextmanager
def in_place_of_dotenv(url: str, root: Path) -> Iterator[dict[str, str]]:
    """The variables under which a command finds this database, whatever `.env` says."""
    given = {"DATABASE_URL": url, **dotenv_guard(root)}
    if before := os.environ.get("DATABASE_URL"):  # and so do the settings that repeat it
        settings = with_dotenv(root, os.environ).items()
        given |= {name: value.replace(before, url) for name, value in settings if before in value}
    with tempfile.NamedTemporaryFile("w") as file:
        if "DATABASE_URL_FILE" in stored_database(root):  # an empty value would not hide it
            print(url, file=file, flush=True)
            given["DATABASE_URL_FILE"] = file.name
        yield given


def protect(project: Project, cleanup: ExitStack) -> None:
    """Until a database has been started, nothing that is read from `.env` may lead to its own."""
    is_given = any(os.environ.get(name, "").strip() for name in DATABASE_SETTINGS)
    if project.has_database and not is_given:
        os.environ.update(cleanup.enter_context(in_place_of_dotenv(_NOT_STARTED_YET, project.root)))
        os.environ[IS_SCRATCH] = "1"
    refuse_other_stores(project.root)


def for_own_migrations(url: str, root: Path) -> dict[str, str]:
    """An app's command may read any setting, and must reach no database but this one."""
    redirected = {}
    for name, value in with_dotenv(root, os.environ).items():
        is_store = STORE_URL.match(value) or (value and STORE_HOST.fullmatch(name))
        if is_store and re.match(r"postg[\w+]*://", value):
            redirected[name] = url
        elif is_store and not _WITHOUT_TABLES.search(f"{name} {value.partition(':')[0]}"):
            raise ConfigError(
                f"the app's own migrate command might change the database in {name}; unset that, "
                "and have the app take its database from DATABASE_URL"
            )
    return redirected


def announce_database(root: Path, has_scratch: bool) -> bool:
    """Says whether the environment gives one, and refuses to fall back on that of `.env`."""
    if IS_SCRATCH in os.environ:
        return False
    url = os.environ.get("DATABASE_URL", "").strip()
    if path := os.environ.get("DATABASE_URL_FILE"):
        url = from_file("DATABASE_URL", path, url)
    if url:
        message = f"Loading the database in the environment's DATABASE_URL, {_address(url)}"
        print(f"{message}; what the load writes stays in it", file=sys.stderr)
    elif stored_database(root) and not has_scratch:
        raise ConfigError(
            "the load would overload the database that .env names, and write to it; name one that "
            "can take that on the command line, as in `make find DATABASE_URL=...`"
        )
    return bool(url)


def refuse_other_stores(root: Path) -> None:
    """Such as the app's own SQLALCHEMY_DATABASE_URI, which no scratch database stands in for."""
    given = os.environ.get("DATABASE_URL")
    replaced = [given] if given else stored_database(root).values()
    for name, value in with_dotenv(root, os.environ).items():
        is_replaced = os.environ.get(name) or any(url in value for url in replaced)
        if value and (STORE_URL.match(value) or STORE_HOST.fullmatch(name)) and not is_replaced:
            raise ConfigError(
                f"the load would write to the store in .env's {name}; name one that can take that "
                f"on the command line, as in `make find {name}=...`"
            )


def _address(url: str) -> str:
    """Any kind of database's. A password may hold any character, so it runs to the last "@"."""
    scheme, is_url, rest = url.partition("://")
    if not is_url or not re.fullmatch(r"[\w+]+", scheme) or re.search(r"\?\w+=.*@", rest):
        return "which cannot be shown without its password"
    place, *parameters = re.split(r"[?&;]", rest.rpartition("@")[2])
    shown = [each for each in parameters if each.startswith(("host=", "port=", "dbname="))]
    return f"{scheme}://{'***@' if '@' in rest else ''}{place}?{'&'.join(shown)}".rstrip("?")
