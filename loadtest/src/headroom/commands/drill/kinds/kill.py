"""`drill kill`: ends one replica abruptly under load."""

import math
from collections.abc import Iterator

from headroom.analysis import drills
from headroom.commands.drill.phased import PhasedDrill
from headroom.options.units import show_rate
from headroom.result import Check, Note, Result

_REST = "the rest alone"


class Kill(PhasedDrill):
    def act(self) -> Iterator[None]:
        drill, times = self.drill, self.drill.record.seconds_to
        victim, count = drill.refresh()[-1], drill.ready
        self.starts["the loss"] = self.duration
        self._killed_at = drill.mark(f"killing {victim.name}")
        drill.killed = victim
        drill.target.kill(victim)
        self.starts[_REST] = math.ceil(self._killed_at + self.settings.allowance)

        def recovered() -> bool:
            return drill.ready >= count

        # Where it is left to us, it stays down until the rest have been seen to cope.
        deadline = self._killed_at + self.settings.patience
        alone_until = min(self.starts[_REST] + self.duration, deadline)
        back = yield from self.wait_for(recovered, alone_until)
        if not back:
            drill.target.revive(victim)
            back = yield from self.wait_for(recovered, deadline)
        times["recover"] = None
        if back:
            drill.killed = None
            now = drill.mark(f"{drills.replicas(count)} are ready again")
            times["recover"] = round(now - self._killed_at, 1)
            self.starts["after"] = math.ceil(now)
            yield from self.wait(max(math.ceil(now), self.starts[_REST]) + self.duration - 1)

    def judge(self, result: Result) -> list[Check]:
        # The loss is over when the limits hold again, or else when the allowance has run out.
        starts, first = self.starts, math.ceil(self._killed_at)
        calm = drills.holding_since(self.ledger, result.limits, first, starts[_REST], window=1)
        starts[_REST] = calm or starts[_REST]
        if "after" in starts:
            starts["after"] = max(starts["after"], starts[_REST])
        record, phases = self.drill.record, self.phases(result.duration_s)
        failing = [
            s.second + 1 for s in result.timeline if s.failures and s.second >= self.duration
        ]
        record.seconds_to["last_failure"] = (
            round(max(failing[-1] - self._killed_at, 0), 1) if failing else None
        )
        if _REST not in phases:
            message = "the replica was back too soon for the others to be judged without it"
            result.warnings.append(Note("rest_unjudged", message))
        if (took := record.seconds_to["recover"]) is None:
            message = f"the replica was not back after {self.settings.patience:g} s"
        else:
            message = f"the replica was back after {took:g} s"
        failed = result.failures - phases["before"].failures
        record.summary = f"{failed:,} failed at {show_rate(self.rate)}, and {message}"
        return [
            Check("not_replaced", "recovery", "fail" if took is None else "pass", message),
            *self.judge_phase(result, _REST),
            *self.judge_phase(result, "after"),
        ]
