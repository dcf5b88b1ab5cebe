"""Make a task of each operation, try it, and give it a weight."""

import re
from collections.abc import Iterator, Mapping
from functools import partial

from headroom.commands.scenario.api import effects
from headroom.commands.scenario.api.client import HOPELESS, Unusable
from headroom.commands.scenario.api.description import MALFORMED, PARAMETER, Operation, shape_of
from headroom.commands.scenario.api.effects import Effect, effect
from headroom.commands.scenario.api.replies import names_item, noun_of, plain, referred_to, singular
from headroom.commands.scenario.calls import ItemChoice, TaskRunner, calls
from headroom.commands.scenario.ids import Finder
from headroom.commands.scenario.script import Ids, Piece, Task, identifier

READ_WEIGHT = 5
# Locust keeps a task in its list as many times as its weight.
TOTAL_WEIGHT = 1000
NOT_OURS = "not sent, as it could delete or change something that was not made here"


class Tasks:
    def __init__(self, operations: list[Operation], writes: bool, runner: TaskRunner) -> None:
        self.writes, self.runner = writes, runner
        self.finder = Finder(operations, writes, runner)
        self.working: dict[Operation, Piece] = {}
        self.failed: dict[Operation, str] = {}

    def attempt(self, operation: Operation) -> None:
        try:
            self.working[operation] = self._working_piece(operation)
        except Unusable as refusal:
            self.failed[operation] = str(refusal)
        except MALFORMED as error:
            self.failed[operation] = f"its description cannot be used: {error}"

    def _working_piece(self, operation: Operation) -> Piece:
        refusals = []
        for choice in self._choices(operation):
            for call in calls(operation, choice, partial(self._ids_for, operation)):
                piece = call.then(call.code)
                try:
                    self.runner.prepare(piece)
                    # A write may work only once, and ids may fit together by chance.
                    is_plain = effect(operation) == Effect.READS and len(piece.needs) < 2
                    for _ in range(1 if is_plain else 2 * max(len(piece.needs), 1)):
                        self.runner.run(piece)
                    return piece
                except Unusable as refusal:
                    if refusal.status in HOPELESS:
                        raise
                    refusals.append(str(refusal))
        is_guess = "{" in operation.path and not self.finder.choose(operation).choosing.needs
        hint = "no call gave a real id" + ("" if self.writes else "; add data, or pass --writes")
        raise Unusable(f"{hint}. {refusals[0]}" if is_guess else refusals[0])

    def _choices(self, operation: Operation) -> Iterator[ItemChoice]:
        does = effect(operation)
        if operation.is_get and does > Effect.READS and not self.writes:
            raise Unusable("not sent without --writes, as its name says that it writes")
        choice = self.finder.choose(operation)
        if self._may_alter(operation) and not self._is_surely_ours(operation, choice):
            raise Unusable(NOT_OURS)
        if does < Effect.DELETES:
            yield choice
        if does > Effect.READS and choice.item and choice.item.maker:
            yield self.finder.choose(operation, fresh=True)

    def _may_alter(self, operation: Operation) -> bool:
        """Whether it could change an item that exists."""
        does = effect(operation)
        if does != Effect.ADDS or self._adds_an_item(operation):
            return does > Effect.ADDS
        collection = effects.collection_acted_on(operation)
        return "{" in operation.path or bool(collection and self._has_items(collection))

    def _adds_an_item(self, operation: Operation) -> bool:
        return effects.adds_to_collection(operation) or self._has_items(shape_of(operation.path))

    def _has_items(self, shape: str) -> bool:
        return f"{shape}/{{}}" in map(shape_of, self.finder.paths)

    def _ids_for(self, operation: Operation, field: str) -> Ids | None:
        """Refuses a field that would aim a write at other items than the one in its path."""
        ids, does = self.finder.for_body_of(operation, field), effect(operation)
        if does == Effect.READS or (ids and ids.is_proven and does < Effect.DELETES):
            return ids
        if does == Effect.DELETES and (ids or names_item(field)):
            raise Unusable(NOT_OURS)
        if does == Effect.ADDS and not self._adds_an_item(operation) and names_item(field):
            nouns = [plain(singular(part)) for part in re.split("[/:]", operation.path)]
            referred = referred_to(field)
            if not referred or referred[0] in nouns:
                raise Unusable(NOT_OURS)
        return ids

    def _is_surely_ours(self, operation: Operation, choice: ItemChoice) -> bool:
        """An id from another collection could be that of something real in this one."""
        collection = shape_of(operation.path).rpartition("/{}")[0]
        if not (choice.item and choice.item.is_proven):
            return False
        if choice.item.shape == collection:
            return True
        noun = noun_of(choice.item.shape)
        makers = [
            o for o in self.finder.operations if o.method == "POST" and noun_of(o.path) == noun
        ]
        is_shallow = "{" not in collection and "{" in choice.item.shape  # as in /reviews/{id}
        return is_shallow and noun_of(collection) == noun and len(makers) == 1

    def weighted(self, traffic: Mapping[Operation, float] | None) -> list[Task]:
        weights = {
            each: READ_WEIGHT if effect(each) == Effect.READS else 1 for each in self.working
        }
        if traffic is not None:
            scale = min(TOTAL_WEIGHT / sum(traffic[each] for each in weights), 1)
            weights = {each: max(round(traffic[each] * scale), 1) for each in weights}
        tasks, names = [], set[str]()
        for operation, piece in self.working.items():
            weight = weights[operation]
            if ids := self.finder.made_by.get(operation):
                # Tasks that make an item of their own send this request too.
                making = f"self.new_{ids.noun}()"
                users = (each for each, other in self.working.items() if making in str(other.lines))
                weight -= sum(weights[each] for each in users if each is not operation)
                piece = Piece([making], [ids]) if operation.method == "POST" else piece
            path = PARAMETER.sub(r"\1", operation.path)
            name = identifier(f"{operation.method.lower()} {path}", names)
            if weight > 0:
                tasks.append(Task(name, weight, piece))
        return tasks
