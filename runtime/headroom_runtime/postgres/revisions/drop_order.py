"""Alembic writes the drops of removed tables in any order, which foreign keys may not allow."""

from functools import cache

from alembic.autogenerate import comparators
from alembic.autogenerate.api import AutogenContext
from alembic.operations.ops import DropTableOp, UpgradeOps
from sqlalchemy import MetaData, Table

from headroom_runtime.config.versions import is_known


@cache
def install() -> None:
    if is_known("alembic", "ordering the drops in a new migration"):
        from alembic.util import DispatchPriority

        comparators.dispatch_for("schema", priority=DispatchPriority.LAST)(_drop_tables_last)


def _drop_tables_last(context: AutogenContext, upgrade: UpgradeOps, _schemas: object) -> None:
    """After the changes to tables that stay, and each before those that it refers to."""
    metadata = MetaData()
    drops = {
        Table(op.table_name, metadata, schema=op.schema, autoload_with=context.connection): op
        for op in upgrade.ops
        if isinstance(op, DropTableOp)
    }
    upgrade.ops[:] = [op for op in upgrade.ops if not isinstance(op, DropTableOp)]
    upgrade.ops.extend(drops[table] for table in metadata.sorted_tables[::-1] if table in drops)
