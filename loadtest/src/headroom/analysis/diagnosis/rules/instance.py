"""Causes outside the workers' own loops: nginx, child processes, and other work on the machine."""

from collections import Counter

from headroom.analysis.diagnosis import findings
from headroom.analysis.diagnosis.blame import MOST, STANDS_OUT, leading
from headroom.analysis.diagnosis.findings import Finding
from headroom.analysis.diagnosis.profile import HALF_A_LINE, WAITS
from headroom.analysis.diagnosis.rules import growth
from headroom.analysis.diagnosis.rules.facts import Facts

_OWN = ("workers", "nginx", "children", "runtime")
# Shares of the CPU that the instance is meant to have.
_STRAINED = 0.6
_TAKEN = 0.25  # by other processes, or by the hypervisor
_WOULD_FIT = 0.8
_STARVED = 0.5  # the workers' wait for a CPU, against their use of it
_BLOCKED_ANYWAY = 0.2  # of the run


class Instance:
    def __init__(self, facts: Facts) -> None:
        self._facts, self._used, self._allowed = facts, Counter[str](), 0.0
        for at, allowed, used in facts.profile.cpu_use:
            if at <= facts.duration + HALF_A_LINE:
                self._used.update(used)
                self._allowed += allowed
        self._own = sum(self._used[kind] for kind in _OWN)
        # A generator that shares the CPUs has a warning of its own.
        available = self._own + self._used["idle"] + facts.symptoms.generator_cpus * facts.duration
        self._taken = max(1 - available / self._allowed, 0) if self._used["all"] else 0.0

    def cause(self) -> Finding | None:
        if not self._own:  # only Linux says
            return None
        return self._starved() or self._children() or self._nginx() or self._memory()

    def with_its_troubles(self, finding: Finding) -> Finding:
        """They come first, even if they are not the cause."""
        if finding.cause != "memory" and (restarts := self._restarts()):
            finding.seen = f"{findings.restarts(*restarts).seen}; besides that, {finding.seen}"
        if self._is_machine_busy() and finding.cause != "starved":
            finding.seen = f"{findings.busy_machine(self._taken)}; besides that, {finding.seen}"
        return finding

    def _is_machine_busy(self) -> bool:
        return self._taken >= _TAKEN and self._facts.starved >= self._facts.cpu * _STARVED

    def _starved(self) -> Finding | None:
        """Not if the service would have been too slow with its CPUs to itself."""
        facts = self._facts
        if not self._is_machine_busy() or facts.waits_for_its_own_sake():
            return None
        if not self._requests_would_fit() and self._taken < MOST:
            return None
        is_slow_anyway = any(costs.each("cpu") >= facts.too_slow for costs in facts.routes.values())
        if is_slow_anyway or facts.blocked_share >= _BLOCKED_ANYWAY:
            return None
        return findings.starved(self._taken)

    def _requests_would_fit(self) -> bool:
        facts = self._facts
        return facts.all.each("cpu") * facts.symptoms.rate <= facts.profile.cpus * _WOULD_FIT

    def _dominates(self, kind: str) -> bool:
        is_strained = self._own >= self._allowed * (1 - self._taken) * _STRAINED
        is_most = self._used[kind] >= max(self._own * STANDS_OUT, self._used["workers"] * MOST)
        return is_strained and is_most

    def _children(self) -> Finding | None:
        facts, used = self._facts, self._used["children"]
        waits = facts.profile.of(*WAITS, "blocked")
        for_children = {
            s: v for s, v in waits.items() if any("subprocess" in f.file for f in s.stack)
        }
        waited = sum(for_children.values())
        # A child may be slow by itself, while the CPUs have room.
        is_slow = waited >= sum(waits.values()) * MOST and used >= waited * STANDS_OUT > 0
        if not (is_slow or self._dominates("children")) or facts.waits_for_its_own_sake(False):
            return None
        suspect = leading(for_children, MOST)
        return findings.children(suspect, used / self._own, self._own / self._allowed)

    def _nginx(self) -> Finding | None:
        if not self._dominates("nginx") or self._facts.waits_for_its_own_sake(False):
            return None
        share, used = self._used["nginx"] / self._own, self._own / self._allowed
        return findings.nginx(self._facts.symptoms.bulk, share, used)

    def _memory(self) -> Finding | None:
        # A smaller share is enough if it is what fills the CPU.
        is_full = self._own >= self._allowed * _WOULD_FIT
        enough = 1 - _WOULD_FIT if is_full and self._requests_would_fit() else STANDS_OUT
        restarts = self._restarts()
        return findings.restarts(*restarts) if restarts and restarts[1] >= enough else None

    def _restarts(self) -> tuple[int, float] | None:
        """How many workers outgrew their limit, and the share of the CPU that new ones took."""
        count = growth.outgrown(self._facts.profile)
        # A worker that is starting sends no lines, so its CPU is missing from them.
        starting = self._used["workers"] - self._facts.cpu
        return (count, starting / self._own) if count and starting > 0 else None
