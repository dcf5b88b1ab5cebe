"""The indexes that might spare a scan its work, from the conditions and the order in its plan."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from headroom_runtime.control.postgres import expressions
from headroom_runtime.control.postgres.expressions import NAME, STRING
from headroom_runtime.control.postgres.statements.plans import Node, Scan

TRIGRAMS = "gin_trgm_ops"
_KINDS = {
    "equal": ("=",),
    "range": (">=", "<=", ">", "<"),
    "like": ("~~", "~~*", "~", "~*", "%"),
    "contains": ("@@", "@>", "<@", "?", "?|", "?&", "&&"),
}
_OWN_CONDITIONS = "Index Cond", "Recheck Cond", "Filter"
_JOIN_CONDITIONS = "Hash Cond", "Merge Cond", "Join Filter"
_QUALIFIED = re.compile(rf"{STRING}|(?P<alias>{NAME})\.(?P<column>{NAME})(?![\w(])")
_ORDERED = re.compile(r"(.*?)((?: DESC)?(?: NULLS \w+)?)", re.DOTALL)
_FIXED_START = re.compile(r"'[^%_']+%'(::text)?")
_MOST_COLUMNS = 4


@dataclass(frozen=True)
class _Condition:
    kind: str
    key: str


def for_scan(scan: Scan, index_order: list[str]) -> Iterator[tuple[str, ...]]:
    """Each is what follows the table in one CREATE INDEX or more. The best comes first.

    `index_order` has the keys of the index that the scan follows, if it does.
    """
    own = [part for text in _texts([scan.node], _OWN_CONDITIONS) for part in text]
    filters = list(filter(None, (_read(scan, part) for part in own)))
    joins = (_read(scan, part) for text in _texts(scan.above, _JOIN_CONDITIONS) for part in text)
    equal, ranges = ([c.key for c in filters if c.kind == kind] for kind in ("equal", "range"))
    flags = [c.key for c in filters if c.kind == "flag"]
    is_limited = any(node["Node Type"] == "Limit" for node in scan.above)
    order = _sort_keys(scan) or (index_order if is_limited else [])
    lists = [[*equal, *order], [*equal, *ranges[:1]], [*equal, *flags, *(order or ranges[:1])]]
    lists += [[*equal, key] for key in ranges[1:]]
    lists += [[join.key, *equal] for join in joins if join and join.kind == "equal"]
    for keys in filter(None, lists):
        firsts = {_ORDERED.sub(r"\1", key): key for key in reversed(keys)}.values()
        yield (f"({', '.join([k for k in dict.fromkeys(keys) if k in firsts][:_MOST_COLUMNS])})",)
    yield from ((_alone(c),) for c in filters if c.kind in ("start", "like", "contains"))
    for part in own:
        arms = [_read(scan, arm) for arm in expressions.conditions(part, ("OR",))]
        if len(arms) > 1 and all(arms):
            yield tuple(dict.fromkeys(_alone(arm) for arm in arms if arm))


def _texts(nodes: list[Node], kinds: tuple[str, ...]) -> Iterator[list[str]]:
    return (expressions.conditions(node[kind]) for node in nodes for kind in kinds if kind in node)


def _alone(condition: _Condition) -> str:
    return {
        "start": f"({condition.key} text_pattern_ops)",
        "like": f"USING gin ({condition.key} {TRIGRAMS})",
        "contains": f"USING gin ({condition.key})",
    }.get(condition.kind, f"({condition.key})")


def _read(scan: Scan, condition: str) -> _Condition | None:
    for kind, operators in _KINDS.items():
        for operator in operators:
            sides = expressions.split(condition, f" {operator} ")
            keys = [key for side in sides if (key := _key(scan, side))]
            if len(sides) == 2 and len(keys) == 1:
                is_start = operator == "~~" and _FIXED_START.fullmatch(sides[1])
                return _Condition("start" if is_start else kind, keys[0])
    key = _key(scan, condition.removeprefix("NOT ").removesuffix(" IS NULL"))
    return _Condition("flag", key) if key and key in scan.table.columns else None


def _sort_keys(scan: Scan) -> list[str]:
    """As far as they are this table's."""
    keys = []
    for text in next((node["Sort Key"] for node in scan.above if "Sort Key" in node), []):
        ordered = _ORDERED.fullmatch(text)
        if not ordered or not (key := _key(scan, ordered[1])):
            break
        keys.append(key + ordered[2])
    return keys


def _key(scan: Scan, expression: str) -> str | None:
    """As an index would have it, if it uses this table's columns and no other's."""
    alias, columns = scan.node["Alias"], scan.table.columns
    own = {alias, re.sub(r"_\d+$", "", alias) if scan.table.is_partitioned else alias}
    used = {
        token["alias"].strip('"') for token in _QUALIFIED.finditer(expression) if token["alias"]
    }
    if not used or not used <= own:
        return None
    key = _QUALIFIED.sub(lambda token: token["column"] or token[0], expression)

    def without_needless_cast(token: re.Match[str]) -> str:
        is_text = token["name"] in columns and columns[token["name"]].type.name == "varchar"
        return token["name"] if is_text else token["string"] or token[0]

    casts = (
        rf"(?P<string>{STRING})(?:::(?:text(?!\[)|regconfig))?|(?<!\w)\((?P<name>{NAME})\)::text"
    )
    key = expressions.unbracketed(re.sub(casts, without_needless_cast, key))
    is_call = (
        re.match(r"\w+\(", key) and key.endswith(")") and len(expressions.split(key, " ")) == 1
    )
    return key if is_call or re.fullmatch(NAME, key) else f"({key})"
