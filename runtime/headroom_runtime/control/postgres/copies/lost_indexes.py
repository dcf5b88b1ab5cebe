"""Find the indexes that migrations dropped, and that no other stands in for."""

from typing import NamedTuple

from headroom_runtime.control.postgres.seeding import connect

_INDEXES = """
SELECT indexrelid::regclass::text, indrelid::regclass::text, reltuples::bigint,
    regexp_replace(pg_get_indexdef(indexrelid), '^.*? USING ', ''),
    ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND (attnum = ANY(indkey)
        OR attnum IN (SELECT refobjsubid FROM pg_depend WHERE objid = indexrelid)))
FROM pg_index JOIN pg_class ON oid = indrelid WHERE oid >= 16384 AND relkind = 'r' AND indisvalid
"""
_COLUMNS = "SELECT attrelid::regclass::text, attname FROM pg_attribute WHERE attrelid >= 16384"


class Index(NamedTuple):
    name: str
    table: str
    table_rows: int
    definition: str  # such as "btree (book_id, id)"
    columns: list[str]

    def stands_in_for(self, other: "Index") -> bool:
        start = other.definition.removesuffix(")")
        is_wider = " WHERE " not in self.definition and self.definition.startswith(f"{start}, ")
        is_same = self.definition == other.definition
        return self.table == other.table and (is_same or is_wider)


def between(before_url: str, after_url: str) -> dict[str, int]:
    """Each with the rows of its table. One that went with its column or table is no loss."""
    with connect(before_url) as before, connect(after_url) as after:
        old, new = ([Index(*row) for row in side.execute(_INDEXES)] for side in (before, after))
        columns = set(after.execute(_COLUMNS))
    return {
        index.name: index.table_rows
        for index in old
        if all((index.table, column) in columns for column in index.columns)
        and not any(each.stands_in_for(index) for each in new)
    }
