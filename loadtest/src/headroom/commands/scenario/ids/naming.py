"""A call that may give ids, and the names that its list gets in the locustfile."""

import re
from dataclasses import dataclass
from typing import Any

from headroom.commands.scenario.api.description import Operation
from headroom.commands.scenario.api.replies import noun_of
from headroom.commands.scenario.code.calls import ItemChoice
from headroom.commands.scenario.code.runner import TaskRunner
from headroom.commands.scenario.code.script import Ids, identifier


class Variables:
    """Every list of one collection's ids has the same variable."""

    def __init__(self) -> None:
        self._by_key: dict[tuple[str, str], str] = {}
        self._taken: set[str] = set()

    def noun(self, shape: str, key: str) -> str:
        if (shape, key) not in self._by_key:
            self._by_key[shape, key] = identifier(noun_of(shape) or "item", self._taken)
        return self._by_key[shape, key]


@dataclass
class Source:
    runner: TaskRunner
    variables: Variables
    operation: Operation
    choice: ItemChoice  # of what it is nested in
    shape: str  # of the collection
    parameter: str

    @property
    def noun(self) -> str:
        return noun_of(self.shape)

    def ids(self, key: str, sample: Any, is_made: bool = False) -> Ids:
        noun, choice = self.variables.noun(self.shape, key), self.choice
        own = sample[-1] if isinstance(sample, tuple) else sample
        is_text = isinstance(own, str) and not re.fullmatch("[0-9a-f-]{24,}", own)
        fragment = f"{{quote({noun}_id)}}" if is_text else f"{{{noun}_id}}"
        return Ids(
            self.runner.label(f"own {noun}" if is_made else noun),
            self.shape,
            [*choice.variables, f"{noun}_id"],
            [*choice.fragments, fragment],
            key,
            is_private=self.runner.has_own_accounts,
        )
