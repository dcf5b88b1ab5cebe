"""Give rows the parents that did not exist yet, as in a circle of tables or within one table."""

from headroom_runtime.control.postgres import expressions
from headroom_runtime.control.postgres.rows.catalogue import ForeignKey
from headroom_runtime.control.postgres.rows.parents import Parents, nullable_columns, numbering
from headroom_runtime.control.postgres.rows.recipe import USUAL_NULLS, Recipe, holds
from headroom_runtime.control.postgres.rows.values.chance import Chance


def linking(recipe: Recipe, key: ForeignKey, parents: Parents) -> str | None:
    """The statement, if there are parents. Within one table, no row is its own ancestor."""
    table, is_within = recipe.table, key.parent == recipe.table.sql
    pairs = dict(zip(key.columns, key.parent_columns, strict=True))
    optional = nullable_columns(table, key)
    own = [
        column
        for column in optional or key.columns
        if column not in recipe.parent_of and not (is_within and column == pairs[column])
    ]
    shared = [column for column in key.columns if column not in own]
    given = {column: f"child.shared_{place}" for place, column in enumerate(shared)}
    chance = Chance(f"{table.name} {own}", recipe.rows, bool(recipe.distinct.intersection(own)))
    if not own or not (choice := parents.choose(table, key, given, chance)):
        return None

    order = next(filter(None, table.keys.values()), ["ctid"])
    if is_within:  # as the parents are numbered
        order = [*(pairs[column] for column in shared), *key.parent_columns]
    carried = ["tableoid AS holder", "ctid AS place", f"{numbering(order)} AS n"]
    carried += [f"{column} AS shared_{place}" for place, column in enumerate(shared)]
    drawn = (f"{choice.values[column]} AS value_{place}" for place, column in enumerate(own))
    links = (
        f"SELECT child.holder, child.place, {', '.join(drawn)} "
        f"FROM (SELECT {', '.join(carried)} FROM {table.own_rows}) AS child {choice.joins} "
        f"WHERE NOT {chance.another('null').happens(USUAL_NULLS if optional else 0)}"
    )

    linked = {column: f"link.value_{place}" for place, column in enumerate(own)}
    afterwards = {column: linked.get(column, f"made.{column}") for column in table.columns}
    conditions = ["link.value_0 IS NOT NULL"]
    conditions.append(expressions.with_names_replaced(holds(table.checks), afterwards))
    if is_within and optional:
        conditions.append(f"link.value_0 <> made.{pairs[own[0]]}")
    changes = ", ".join(f"{column} = {value}" for column, value in linked.items())
    return (
        f"UPDATE {table.own_rows} AS made SET {changes} FROM ({links}) AS link "
        "WHERE made.tableoid = link.holder AND made.ctid = link.place "
        f"AND {' AND '.join(conditions)}"
    )
