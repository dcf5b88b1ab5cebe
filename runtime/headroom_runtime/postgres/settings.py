"""The database's settings, and each worker's share of the connections."""

import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from headroom_runtime.config import parsers
from headroom_runtime.config.settings import FromEnvironment, setting
from headroom_runtime.errors import ConfigError
from headroom_runtime.postgres.text.url import EXAMPLE, connection_parameters, masked
from headroom_runtime.project import find_project, with_dotenv

# Seconds that connecting, a ping or BEGIN may take. libpq allows no less.
CONNECT_TIMEOUT = 2


@dataclass(frozen=True)
class DatabaseSettings(FromEnvironment):
    database_url: str | None = field(default=None, metadata={"parse": str}, repr=False)
    db_max_connections: int = setting(20, parsers.integer(10000))
    db_pool_timeout: float = setting(2.0, parsers.timeout)
    db_statement_timeout: float = setting(10.0, parsers.timeout)

    @classmethod
    def load(cls) -> Self:
        return cls.read(with_dotenv(find_project().root, os.environ))

    def parameters(self) -> dict[str, str]:
        if not self.database_url:
            raise ConfigError(
                f"DATABASE_URL is not set; write it like {EXAMPLE}, "
                "or use the make targets, which start a local PostgreSQL"
            )
        given = connection_parameters(self.database_url)
        if "?" in self.database_url:
            from psycopg.pq import Conninfo  # not before it is needed, to keep `serve` small

            if unknown := set(given) - {item.keyword.decode() for item in Conninfo.get_defaults()}:
                # It might be part of a password that was not encoded.
                risky = re.search("password|@", self.database_url.partition("?")[2])
                shown = "" if risky else f" ({', '.join(unknown)})"
                raise ConfigError(f"DATABASE_URL has a parameter that libpq does not know{shown}")
        return {
            "connect_timeout": str(CONNECT_TIMEOUT),
            "fallback_application_name": "headroom",
            "keepalives_idle": "60",  # or a NAT forgets an idle connection. Default: 2 hours.
        } | given

    def connect_args(self) -> dict[str, object]:
        """No prepared statements: older PgBouncers lose them, and migrations invalidate them."""
        return {**self.parameters(), "prepare_threshold": None}

    def pool_size(self, workers: int, slot: int) -> int:
        """The shares add up to the budget exactly."""
        size, spare = divmod(self.db_max_connections, workers)
        if not size:
            raise ConfigError(
                f"DB_MAX_CONNECTIONS: {self.db_max_connections} is too few for {workers} workers; "
                f"set it to {workers} or more, or lower WEB_CONCURRENCY"
            )
        return size + (slot < spare)


def for_writable_host(options: Mapping[str, Any]) -> dict[str, Any] | None:
    """What to try first. Of several hosts, libpq would take the first, even a standby."""
    if "," in options.get("host", "") and "target_session_attrs" not in options:
        return {**options, "target_session_attrs": "read-write"}
    return None


def most_workers(environ: Mapping[str, str]) -> int:
    """Each needs a connection."""
    return DatabaseSettings.read(environ).db_max_connections


def warning(environ: Mapping[str, str], workers: int, usual_workers: int) -> str | None:
    budget = DatabaseSettings.read(environ).db_max_connections
    if (starved := 2 * workers - budget) <= 0:
        return None
    cut = f"{workers} workers run in place of {usual_workers}, and "
    fewer = f", or set WEB_CONCURRENCY to {budget // 2}" if budget > 1 else ""
    return (
        f"DB_MAX_CONNECTIONS is {budget}, so {cut if workers < usual_workers else ''}"
        f"{starved} of {workers} workers get one connection, where a slow query holds up all "
        f"others. If the database has room, set it to {2 * usual_workers} or more{fewer}"
    )


def in_effect(environ: Mapping[str, str], workers: int, starting: bool) -> dict[str, object]:
    """`serve` calls this and the two above, through `extensions` in pyproject.toml."""
    settings = DatabaseSettings.read(environ)
    if starting or settings.database_url:
        settings.parameters()
    if starting:
        settings.pool_size(workers, 0)
    url = settings.database_url
    return asdict(settings) | {"database_url": url and masked(url)}
