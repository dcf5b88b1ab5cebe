"""A database's tables, as its catalogue describes them. `sql` is a name as a statement needs it."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from psycopg import Connection

from headroom_runtime.control.postgres import expressions

Database = Connection[Any]

# A partitioned table stands for its partitions.
_TABLES = """
SELECT c.oid, c.oid::regclass::text, concat(nullif(n.nspname, 'public') || '.', c.relname),
    c.relkind = 'p'
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition
    AND n.nspname !~ '^(pg_|information_schema$)'
    AND c.relname NOT IN ('alembic_version', 'django_migrations')
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid
        AND deptype = 'e')
ORDER BY concat(nullif(n.nspname, 'public') || '.', c.relname) COLLATE "C"
"""
_WITH_PARTITIONS = "(SELECT %(oid)s::oid UNION SELECT relid FROM pg_partition_tree(%(oid)s::oid))"
_COLUMNS = """
SELECT quote_ident(attname), attname, atttypid, atttypmod, NOT attnotnull,
    pg_get_expr(adbin, adrelid), attgenerated <> '',
    pg_get_serial_sequence(attrelid::regclass::text, attname)
FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
WHERE attrelid = %(oid)s AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_TYPE = """
SELECT format_type(t.oid, %(modifier)s), typname, typcategory, typtype, typbasetype, typtypmod,
    typnotnull, typelem, typrelid,
    ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder),
    ARRAY(SELECT ARRAY[conname::text, pg_get_expr(conbin, 0)] FROM pg_constraint
        WHERE contypid = t.oid AND contype = 'c' ORDER BY conname),
    (SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid)
FROM pg_type t WHERE t.oid = %(oid)s
"""
_CHECKS = """
SELECT conname, pg_get_expr(conbin, conrelid) FROM pg_constraint
WHERE conrelid = %(oid)s AND contype = 'c' ORDER BY conname
"""
# Rows would all fit a default partition, and none would reach the others.
_PARTITIONS = """
SELECT coalesce(pg_get_partition_constraintdef(oid), 'true') FROM pg_class
WHERE oid IN (SELECT relid FROM pg_partition_tree(%(oid)s::oid) WHERE isleaf)
    AND pg_get_expr(relpartbound, oid) <> 'DEFAULT'
ORDER BY relname
"""
_INDEXES = f"""
SELECT relname, indisunique OR indisexclusion, NOT indimmediate,
    ARRAY(SELECT pg_get_indexdef(indexrelid, k, false) FROM generate_series(1, indnkeyatts) k)
FROM pg_index JOIN pg_class ON oid = indexrelid
WHERE indrelid IN {_WITH_PARTITIONS} AND NOT relispartition
ORDER BY NOT indisprimary, indnkeyatts, relname
"""
_NAMES = """ARRAY(SELECT quote_ident(attname) FROM unnest({1}) WITH ORDINALITY AS k (number, place)
    JOIN pg_attribute ON attrelid = {0} AND attnum = number ORDER BY place)"""
_FOREIGN_KEYS = f"""
SELECT min(conname), {_NAMES.format("conrelid", "conkey")}, confrelid::regclass::text,
    {_NAMES.format("confrelid", "confkey")}, bool_or(confmatchtype = 'f')
FROM pg_constraint WHERE conrelid IN {_WITH_PARTITIONS} AND contype = 'f' AND conparentid = 0
GROUP BY 2, 3, 4 ORDER BY 1
"""
# A table that was never analysed has no estimate, but the server counts what is written to it.
_ESTIMATE = f"""
SELECT coalesce(sum(CASE WHEN reltuples > 0 THEN reltuples::bigint
    ELSE pg_stat_get_live_tuples(oid) END), 0)::bigint
FROM pg_class WHERE oid IN {_WITH_PARTITIONS} AND relkind = 'r'
"""


@dataclass(frozen=True)
class Type:
    """For a domain, this is the type under it, with the domain's constraints."""

    sql: str
    name: str
    category: str
    labels: tuple[str, ...] = ()
    parts: tuple["Type", ...] = ()  # of an array, a range or a composite
    checks: tuple[tuple[str, str], ...] = ()
    is_nullable: bool = True

    @property
    def modifiers(self) -> list[int]:
        """Such as the 10 and the 2 of numeric(10,2)."""
        return [
            int(each) for each in self.sql.partition("(")[2].partition(")")[0].split(",") if each
        ]


@dataclass(frozen=True)
class Column:
    sql: str
    name: str
    type: Type
    is_nullable: bool
    default: str | None = None
    sequence: str | None = None


@dataclass(frozen=True)
class Check:
    name: str
    expression: str


@dataclass(frozen=True)
class ForeignKey:
    name: str
    columns: list[str]
    parent: str
    parent_columns: list[str]
    is_all_or_none: bool


@dataclass
class Table:
    """Generated columns are left out. Wherever one is used, its expression stands in its place."""

    oid: int
    sql: str
    name: str
    is_partitioned: bool
    columns: dict[str, Column] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    computed: list[Check] = field(default_factory=list)  # for each row, so they must not raise
    keys: dict[str, list[str]] = field(default_factory=dict)
    has_deferrable_key: bool = False
    foreign_keys: list[ForeignKey] = field(default_factory=list)

    @property
    def own_rows(self) -> str:
        """Without those of the tables that inherit from it."""
        return self.sql if self.is_partitioned else f"ONLY {self.sql}"


def tables(database: Database) -> list[Table]:
    """With their names alone, until `Reader.describe` adds the rest."""
    return [Table(*row) for row in database.execute(_TABLES)]


def has_rows(database: Database, table: Table) -> bool:
    """Row security may hide them, so then any page counts."""
    hidden = f"""row_security_active({table.oid}::oid) AND (SELECT sum(pg_relation_size(id))
        FROM {_WITH_PARTITIONS % {"oid": table.oid}} AS parts (id)) > 0"""
    query = f"SELECT WHERE CASE WHEN {hidden} THEN true ELSE EXISTS (TABLE {table.own_rows}) END"
    return bool(database.execute(query).rowcount)


def estimates(database: Database) -> dict[str, int]:
    """It reads no table, and so needs no privilege on any."""
    return {
        table.name: database.execute(_ESTIMATE, {"oid": table.oid}).fetchall()[0][0]
        for table in tables(database)
    }


class Reader:
    def __init__(self, database: Database) -> None:
        self._database, self._type = database, cache(self._read_type)

    def _rows(self, query: str, oid: int, **more: int) -> list[Any]:
        return self._database.execute(query, {"oid": oid, **more}).fetchall()

    def describe(self, table: Table) -> None:
        generated = self._add_columns(table)
        checks = [*table.checks, *(Check(*row) for row in self._rows(_CHECKS, table.oid))]
        if bounds := [bound for (bound,) in self._rows(_PARTITIONS, table.oid)]:
            checks.append(Check("the bounds of its partitions", f"({' OR '.join(bounds)})"))
        table.checks = [
            Check(check.name, expressions.with_names_replaced(check.expression, generated))
            for check in checks
        ]
        for name, is_unique, is_deferrable, parts in self._rows(_INDEXES, table.oid):
            table.has_deferrable_key |= is_deferrable
            parts = [expressions.with_names_replaced(part, generated) for part in parts]
            table.computed += [Check(name, part) for part in parts if part not in table.columns]
            if is_unique:
                table.keys[name] = expressions.names(", ".join(parts), table.columns)
        table.foreign_keys = [ForeignKey(*row) for row in self._rows(_FOREIGN_KEYS, table.oid)]

    def _add_columns(self, table: Table) -> dict[str, str]:
        """Gives the expressions of the generated ones."""
        generated = {}
        for row in self._rows(_COLUMNS, table.oid):
            sql, name, oid, modifier, is_nullable, default, is_generated, sequence = row
            kind = self._type(oid, modifier)
            for check, text in kind.checks:
                on_column = expressions.with_names_replaced(text, {"VALUE": sql})
                table.checks.append(Check(check, on_column))
            if is_generated:
                generated[sql] = f"(({default})::{kind.sql})"
                table.computed.append(Check(f"the column {name}", generated[sql]))
                if not is_nullable:
                    table.checks.append(Check(f"the column {name}", f"({sql} IS NOT NULL)"))
                continue
            if not sequence and default and default.startswith("nextval('"):
                sequence = expressions.strings(default)[0]
            is_nullable &= kind.is_nullable
            table.columns[sql] = Column(sql, name, kind, is_nullable, default, sequence)
        return generated

    def _read_type(self, oid: int, modifier: int) -> Type:
        ((sql, name, category, kind, base, base_modifier, is_not_null, *more),) = self._rows(
            _TYPE, oid, modifier=modifier
        )
        element, relation, labels, checks, subtype = more
        if kind == "d":
            under = self._type(base, base_modifier)
            all_checks = (*under.checks, *map(tuple, checks))
            is_nullable = under.is_nullable and not is_not_null
            return replace(under, checks=all_checks, is_nullable=is_nullable)
        parts = [(subtype, -1)] if subtype else [(element, modifier)] if category == "A" else []
        if relation:
            parts = [row[2:4] for row in self._rows(_COLUMNS, relation)]
        return Type(sql, name, category, tuple(labels), tuple(self._type(*each) for each in parts))
