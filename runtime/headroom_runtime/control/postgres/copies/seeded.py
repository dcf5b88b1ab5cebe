"""One run's server, with the rows of one version of the project."""

import sys
from contextlib import ExitStack
from typing import Any

from headroom_runtime.control.postgres import seeding
from headroom_runtime.control.postgres.checkout import Checkout
from headroom_runtime.control.postgres.copies import cache, folders
from headroom_runtime.control.postgres.data_file import DataFile
from headroom_runtime.control.postgres.rows.fill import Filled
from headroom_runtime.control.postgres.statements import log
from headroom_runtime.errors import ConfigError
from headroom_runtime.project import find_project

_USUAL_HELPERS = 2  # PostgreSQL's default for a query's parallel workers


class SeededCopy:
    def __init__(
        self,
        migrator: Checkout,
        filler: Checkout,
        data: DataFile,
        spare_cpus: int,
        cleanup: ExitStack,
    ) -> None:
        """`filler` is the version that has the user's function."""
        self._data = data
        self.server = server = cleanup.enter_context(folders.temporary_server())

        def seed(url: str) -> Filled:
            migrator.run(url, "the migrations", "migrate")
            names = seeding.table_names(url)
            if migrator.own_command and not names:
                raise ConfigError(
                    f"`{migrator.own_command}` made no table in the database that it was given; "
                    "have the app take its database from DATABASE_URL"
                )
            # Before the long wait. A base may lack a new table.
            if migrator.root == find_project().root:
                data.refuse_unknown(names)
            folders.refuse_too_many(sum(data.counts(names).values()), server.folder)
            seeding.run_function(url, filler, data.function)
            return seeding.add_rows(url, data)

        own_rows = data.function and filler.function_inputs(data.function)
        key = cache.key(data, migrator.schema_inputs, own_rows)
        self._filled = cache.restore(find_project().root, key, server, seed)
        # Parallel workers end before their priority can be lowered, so they need spare CPUs.
        helpers = min(spare_cpus, _USUAL_HELPERS)
        self.url = server.start(**log.SETTINGS, max_parallel_workers_per_gather=str(helpers))
        print(f"Local PostgreSQL: {self.url}", file=sys.stderr)

    def fill_new_tables(self) -> None:
        """Those of later migrations, or that the app made as it started."""
        old = self._filled
        new = seeding.add_rows(self.url, self._data, done=old.rows)
        self._filled = Filled(
            new.rows,
            {name: why for name, why in old.unfilled.items() if name in new.rows} | new.unfilled,
            {name: why for name, why in old.short.items() if name in new.rows} | new.short,
        )

    def facts(self) -> dict[str, Any]:
        """Ask once the service has started. What the load does to it is counted from then on."""
        if self._filled.rows.keys() != set(seeding.table_names(self.url)):
            self.fill_new_tables()
        with seeding.connect(self.url) as database:
            database.execute("SELECT pg_stat_reset()")
        filled, inspector = self._filled, "headroom_runtime.control.postgres.statements"
        missed = {name: why for name, why in filled.short.items() if name in self._data.tables}
        return {
            "rows": filled.rows,
            "unfilled": filled.unfilled | missed,
            "short": {name: why for name, why in filled.short.items() if name not in missed},
            "pid": self.server.pid(),
            "inspector": [
                sys.executable,
                "-m",
                inspector,
                self.url,
                str(self.server.data / log.FILE),
            ],
        }
