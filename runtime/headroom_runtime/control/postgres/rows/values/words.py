"""Text of whole words, a few of which are common and most of which are rare.

To pick each word of each row would be slow. So the server holds one long text, in cells of equal
length that each end with a word, and cuts a run of cells out of it.
"""

from functools import cache
from itertools import accumulate, product
from random import Random

from headroom_runtime.control.postgres.rows.values.chance import Chance

CELL, _CELLS = 16, 16_384
_COMMON = """the of and to a in is it for on with that this was as not but we from at have can
will after all our new one when more about time order good first work day again been which account
price some back only other year very before book home service story help small team please number
page still change long report could water house delivery problem night street great light question
payment music city early paper friend river morning update window garden letter travel summer
quick family picture support kitchen market silver answer review school winter island green office
message mountain history customer evening journey project meeting invoice network printer holiday
weather station village chapter machine library yesterday password together important different
tomorrow beautiful shipping document question discount schedule warehouse information"""
_SYLLABLES = "ba ber co dan el fi gar ho in jo ka lem mi nor o pa quin ra sol ta ur ven wil ya zen"


@cache
def function() -> str:
    """The statement that gives this session the long text."""
    random = Random(0)
    rare = ["".join(parts) for size in (2, 3) for parts in product(_SYLLABLES.split(), repeat=size)]
    random.shuffle(rare)
    vocabulary = [*_COMMON.split(), *rare]
    weights = list(accumulate(1 / (rank + 3) for rank in range(len(vocabulary))))
    cells: list[str] = []
    while len(cells) < _CELLS:
        cell = ""
        while len(cell) < CELL:
            cell += f"{random.choices(vocabulary, cum_weights=weights)[0]} "
        if len(cell) == CELL:
            cells.append(cell)
    text = "".join(cells)
    return (
        "CREATE OR REPLACE FUNCTION pg_temp.words() RETURNS bytea IMMUTABLE LANGUAGE sql "
        f"AS $$ SELECT '{text}'::bytea $$"
    )


def _run(chance: Chance, cells: int | str, most: int) -> str:
    start = f"(1 + {CELL} * {chance.another('start').below(_CELLS - most)})::int"
    return f"encode(substr(pg_temp.words(), {start}, ({CELL} * {cells})::int), 'escape')"


def word(chance: Chance) -> str:
    return f"split_part({_run(chance, 1, 1)}, ' ', 2)"


def phrase(chance: Chance, longest: int) -> str:
    """Most are far shorter than `longest`."""
    if longest < 2 * CELL:
        return f"rtrim(left({_run(chance, 1, 1)}, {longest}))"
    most = longest // CELL - 1
    cells = f"(1 + {chance.another('length').mostly_low(most)})"
    return f"rtrim({_run(chance, 1, 1)} || {_run(chance.another('rest'), cells, most)})"
