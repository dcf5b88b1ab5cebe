"""Take off what makes rows slow or impossible to add in bulk, and put it back afterwards.

The tables' owner may do all of this. A foreign key that is put back checks every row.
"""

from typing import NamedTuple

from headroom_runtime.control.postgres.rows.catalogue import Database, Table

_SUSPENSIONS = """
WITH own AS (SELECT %(oid)s::oid AS id UNION SELECT relid FROM pg_partition_tree(%(oid)s::oid))
SELECT relname, format('DROP INDEX %%s', oid::regclass),
    format('%%s; COMMENT ON INDEX %%s IS %%L', pg_get_indexdef(oid), oid::regclass,
        obj_description(oid, 'pg_class'))
FROM pg_index JOIN pg_class ON oid = indexrelid
WHERE indrelid = %(oid)s AND relkind = 'i' AND reltablespace = 0 AND indisvalid
    AND NOT (indisunique OR indisexclusion OR indisclustered)
UNION ALL
SELECT conname, format('ALTER TABLE %%s DROP CONSTRAINT %%I', conrelid::regclass, conname),
    format('ALTER TABLE %%1$s ADD CONSTRAINT %%2$I %%3$s;
        COMMENT ON CONSTRAINT %%2$I ON %%1$s IS %%4$L', conrelid::regclass, conname,
        pg_get_constraintdef(oid), obj_description(oid, 'pg_constraint'))
FROM pg_constraint JOIN own ON id = conrelid WHERE contype = 'f' AND conparentid = 0
UNION ALL
SELECT name, format('ALTER TABLE ONLY %%s DISABLE %%s %%I', id::regclass, kind, name),
    format('ALTER TABLE ONLY %%s ENABLE %%s %%s %%I', id::regclass,
        CASE WHEN enabled = 'A' THEN 'ALWAYS' END, kind, name)
FROM own JOIN (
    SELECT tgrelid, 'TRIGGER', tgname, tgenabled FROM pg_trigger WHERE NOT tgisinternal
    UNION ALL SELECT ev_class, 'RULE', rulename, ev_enabled FROM pg_rewrite
) AS hooks (id, kind, name, enabled) USING (id) WHERE enabled IN ('O', 'A')
UNION ALL
SELECT relname, format('ALTER TABLE %%s NO FORCE ROW LEVEL SECURITY', oid::regclass),
    format('ALTER TABLE %%s FORCE ROW LEVEL SECURITY', oid::regclass)
FROM pg_class WHERE oid = %(oid)s AND relforcerowsecurity
"""


class Suspension(NamedTuple):
    name: str
    take_off: str
    put_back: str


def suspend(database: Database, table: Table) -> list[Suspension]:
    """Its foreign keys, plain indexes, triggers, rules and row security."""
    found = [Suspension(*row) for row in database.execute(_SUSPENSIONS, {"oid": table.oid})]
    for each in found:
        database.execute(each.take_off)
    return found
