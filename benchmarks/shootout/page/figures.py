"""The rounds of each cell, reduced to a median and its spread."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from benchmarks.shootout.entries import Contender
from benchmarks.shootout.results import Record, Results


@dataclass(frozen=True)
class Figure:
    contender: Contender
    rounds: list[Record]  # those that were measured
    failures: list[str]

    def values(self, name: str) -> list[float]:
        return [record[name] for record in self.rounds if record.get(name) is not None]

    def median(self, name: str) -> float | None:
        return median(values) if (values := self.values(name)) else None

    @property
    def rate(self) -> float:
        return self.median("rate") or 0

    @property
    def spread(self) -> tuple[float, float]:
        return min(self.values("rate")), max(self.values("rate"))

    @property
    def faults(self) -> Counter[str]:
        return sum((Counter(record["faults"]) for record in self.rounds), Counter())


class Figures:
    def __init__(self, results: Results, contenders: Sequence[Contender]) -> None:
        self.results = results
        self.contenders = {each.name: each for each in contenders}
        if unknown := set(results.contenders) - set(self.contenders):
            raise SystemExit(f"{results.path} has unknown contenders: {', '.join(sorted(unknown))}")
        records = defaultdict(list)
        for key, record in sorted(results.cells.items()):
            records[key[:3]].append(record)
        self._figures = {
            key: Figure(
                self.contenders[key[0]],
                [record for record in rounds if "rate" in record],
                [record["failure"] for record in rounds if "failure" in record],
            )
            for key, rounds in records.items()
        }

    def get(self, name: str, group: str, workload: str) -> Figure | None:
        figure = self._figures.get((name, group, workload))
        return figure if figure and figure.rounds else None

    def ranked(self, group: str, workload: str) -> list[Figure]:
        """Fastest first. Those that failed in every round are there too."""
        found = [figure for key, figure in self._figures.items() if key[1:] == (group, workload)]
        return sorted(found, key=lambda figure: -figure.rate)

    def ratio(self, a: str, b: str, group: str, workload: str, of: str = "rate") -> float | None:
        first, second = (self.get(name, group, workload) for name in (a, b))
        above, below = (figure.median(of) if figure else None for figure in (first, second))
        if above is None or below is None or above == below == 0:
            return None
        return above / below if below else math.inf

    def fewest_rounds(self) -> int:
        return min((len(f.rounds) + len(f.failures) for f in self._figures.values()), default=0)
