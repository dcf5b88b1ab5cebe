"""Chance that depends only on the row's number, so that the same inputs give the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self
from zlib import crc32

from psycopg.sql import quote

# With this power, one parent in a hundred has a fifth of all the children.
_SKEW = 3
_PRIME = 2_654_435_761  # above any count of rows, so that its multiples reach each row once


@dataclass(frozen=True)
class Chance:
    name: str
    rows: int
    is_distinct: bool = False
    """Each row must get a value that no other row has."""

    def another(self, name: object) -> Self:
        """It is independent of this one, and need not be distinct."""
        return replace(self, name=f"{self.name} {name}", is_distinct=False)

    @property
    def _bits(self) -> str:
        return f"(hashint8extended(n, {crc32(self.name.encode())}) & {2**62 - 1})"

    def digest(self, number: str = "n") -> str:
        """32 hexadecimal digits, which differ for each number."""
        return f"md5({number} || {quote(self.name)})"

    @property
    def fraction(self) -> str:
        return f"({self._bits} / {2**62}::float8)"

    def happens(self, share: float) -> str:
        return f"({self._bits} < {round(share * 2**62)})"

    def below(self, count: int | str) -> str:
        """A whole number from 0."""
        return f"({'(n - 1)' if self.is_distinct else self._bits} % {count})"

    def mostly_low(self, count: int | str) -> str:
        return f"floor({count} * {self.fraction} ^ {_SKEW})::bigint"

    def popular(self, count: int | str) -> str:
        """As `below`, but a few numbers, from all over, come up often."""
        if self.is_distinct:
            return self.below(count)
        return f"(({self.mostly_low(count)} + 1) * {_PRIME} % {count})"

    def one_of(self, texts: Sequence[str]) -> str:
        listed = ", ".join(map(quote, texts))
        return f"(ARRAY[{listed}]::text[])[1 + {self.below(len(texts))}]"
