"""Make a task of each operation, try it, and give it a weight."""

from collections.abc import Iterator, Mapping
from functools import partial

from headroom.scenario.calls import Rehearsal, Target, calls
from headroom.scenario.client import Unusable
from headroom.scenario.description import MALFORMED, PARAMETER, Operation, shape_of
from headroom.scenario.ids import Finder, destroys
from headroom.scenario.replies import noun_of
from headroom.scenario.script import Piece, Task, identifier

READ_WEIGHT = 5
# Locust keeps a task in its list as many times as its weight.
TOTAL_WEIGHT = 1000


class Tasks:
    def __init__(self, operations: list[Operation], writes: bool, rehearsal: Rehearsal) -> None:
        self.writes, self.rehearsal = writes, rehearsal
        self.finder = Finder(operations, writes, rehearsal)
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
        for target in self._targets(operation):
            for call in calls(operation, target, partial(self.finder.for_body_of, operation)):
                piece = call.then(call.code)
                try:
                    self.rehearsal.prepare(piece)
                    # A write may work only once, and ids may fit together by chance.
                    is_plain = operation.is_read and len(piece.needs) < 2
                    for _ in range(1 if is_plain else 2 * max(len(piece.needs), 1)):
                        self.rehearsal.run(piece)
                    return piece
                except Unusable as refusal:
                    if refusal.status in (0, 401, 403, 405):
                        raise
                    refusals.append(str(refusal))
        is_guess = "{" in operation.path and not self.finder.target(operation).choosing.needs
        hint = "no call gave a real id" + ("" if self.writes else "; add data, or pass --writes")
        raise Unusable(f"{hint}. {refusals[0]}" if is_guess else refusals[0])

    def _targets(self, operation: Operation) -> Iterator[Target]:
        target = self.finder.target(operation)
        is_made = bool(target.item and target.item.maker)
        if not destroys(operation):
            yield target
        elif not (is_made and self._is_surely_ours(operation, target)):
            raise Unusable("not sent, as it could delete or end something that was not made here")
        if is_made and (destroys(operation) or not operation.is_read):
            yield self.finder.target(operation, fresh=True)

    def _is_surely_ours(self, operation: Operation, target: Target) -> bool:
        """An id from another collection could be that of something real in this one."""
        collection = shape_of(operation.path).rpartition("/{}")[0]
        if not target.item or target.item.shape == collection:
            return bool(target.item)
        noun = noun_of(target.item.shape)
        makers = [
            o for o in self.finder.operations if o.method == "POST" and noun_of(o.path) == noun
        ]
        is_shallow = "{" not in collection and "{" in target.item.shape  # as in /reviews/{id}
        return is_shallow and noun_of(collection) == noun and len(makers) == 1

    def weighted(self, traffic: Mapping[Operation, float] | None) -> list[Task]:
        weights = {each: READ_WEIGHT if each.is_read else 1 for each in self.working}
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
            tasks += [Task(name, weight, piece)] * (weight > 0)
        return tasks
