"""Decides the cause from where the slow requests spent their time. In doubt it says so.

A busy event loop makes every other wait look long, so the loop is looked at first. A wait for a
thread or a connection is blamed on whatever holds those, not on whoever waits.
"""

from headroom.analysis.diagnosis import blame, findings
from headroom.analysis.diagnosis.blame import Suspect, largest, leading
from headroom.analysis.diagnosis.findings import Finding
from headroom.analysis.diagnosis.profile import Costs, Profile, Sample
from headroom.analysis.diagnosis.symptoms import Symptoms

_WAITS = ("thread", "connection", "query", "outbound", "other")
_ON_THE_LOOP = ("queue", "cpu", "starved", "blocked")
_DATABASE_PACKAGES = ("sqlalchemy/", "psycopg", "asyncpg/", "django/db/")
# A request that took this share of the limit counts as slow: nginx and the network add to it.
_NEARLY = 0.8
_SLOW_QUERY = 0.01
# The service's reasons for a refusal.
_QUEUES = ("queue", "threads", "database")
_LIMITS = {
    "route": "a route's limit in nginx/custom/",
    "streams": "MAX_STREAMS",
    "uploads": "MAX_UPLOADS",
    "bodies": "MAX_BODY_MEMORY",
}


class Rules:
    def __init__(self, profile: Profile, symptoms: Symptoms, duration: float) -> None:
        self.profile, self.symptoms = profile, symptoms
        self.routes = profile.routes()
        self.all = Costs(self.routes.values())
        self.slow_routes = {
            route: costs
            for route, costs in profile.routes(symptoms.slow * _NEARLY).items()
            if not symptoms.routes or route in symptoms.routes
        }
        self.slow = Costs(self.slow_routes.values())
        beats = [beat for beat in profile.beats if beat.at <= duration + 0.25] or profile.beats
        seconds, cpu = sum(beat.seconds for beat in beats), sum(beat.cpu for beat in beats)
        self.cpu_share = min(cpu / sum(beat.cpu_allowed for beat in beats), 1)
        self.blocked_share = min(self.all["blocked"] / sum(b.seconds for b in profile.beats), 1)
        # The loop was running, wanted to run, or was stuck.
        self.busy = (cpu + sum(beat.starved for beat in beats)) / seconds + self.blocked_share
        reason, count = next(iter(profile.refused_for.most_common(1)), ("", 0))
        self.reason = reason if count > symptoms.failures / 2 else ""

    def cause(self) -> Finding:
        is_refusing = self.profile.refused > self.symptoms.failures / 2
        if self.reason in _QUEUES and not self.symptoms.hangs:
            return self._shedding()
        if is_refusing and self.symptoms.is_quick:
            self.slow_routes, self.slow = self.routes, self.all
        slow = self.slow
        waits_outside = slow.share("query", "outbound")
        if self.symptoms.hangs and self.busy < 0.7:
            return self._by_samples()
        if slow["requests"] < self.all["requests"] * self.symptoms.slow_share / 4:
            return findings.outside_the_workers()
        if self._loop_is_the_limit():
            return self._loop()
        if is_refusing and self.symptoms.is_quick and not self._is_queueing():
            return self._limit()
        is_strained = self.cpu_share >= 0.5 or self.blocked_share >= 0.2
        if slow.share(*_ON_THE_LOOP) >= (0.2 if is_strained and waits_outside < 0.5 else 0.5):
            return self._loop()
        parts = {kind: slow[kind] for kind in _WAITS} | {"other": slow.other}
        kind = largest(parts)
        related = ("connection", "query") if kind in ("connection", "query") else (kind,)
        if sum(parts[each] for each in related) < slow["total"] * 0.45:
            return self._limit() if is_refusing else findings.no_one_cause()
        route = largest(
            {r: c.other if kind == "other" else c[kind] for r, c in self.slow_routes.items()}
        )
        return self._wait(kind, route)

    def _shedding(self) -> Finding:
        """The service says which queue it was. Its replies are then quick, so all of them count."""
        self.slow_routes, self.slow = self.routes, self.all
        if self.reason == "queue" or self._loop_is_the_limit():
            return self._loop()
        return self._threads() if self.reason == "threads" else self._connections()

    def _loop_is_the_limit(self) -> bool:
        is_full = self.busy >= 0.7 or self.cpu_share >= 0.75
        return is_full and not self._waits_for_its_own_sake()

    def _waits_for_its_own_sake(self) -> bool:
        """Whether some wait is far longer than the lag that a busy loop adds to every one."""
        lag = self.all.each("queue")
        if self.slow.share(*_ON_THE_LOOP) >= 0.25 or lag >= self.symptoms.slow / 5:
            return False
        waits = [
            seconds
            for route, costs in self.slow_routes.items()
            if costs["total"] >= self.slow["total"] / 10
            for seconds in (
                costs.each("outbound"),
                costs["query"] / (costs["queries"] or 1),
                # A thread's wait for the GIL cannot be told from any other.
                self._typical(route, "other") * (self.cpu_share < 0.9),
            )
        ]
        return max(waits, default=0) >= max(10 * lag, 0.05)

    def _is_queueing(self) -> bool:
        """Then a limit only does its job, and what they queue for is the cause."""
        slow_queries = self.all["query"] > self.all["queries"] * _SLOW_QUERY * 2
        return (
            self.all.share("thread", "connection") >= 0.4
            or self.blocked_share >= 0.4
            or (slow_queries and self.all.share("query") >= 0.6)
        )

    def _by_samples(self) -> Finding:
        """Requests that never end have no costs yet, but they are sampled."""
        waits = self.profile.of(*_WAITS, "blocked")
        if not (suspect := leading(waits, 0.5)):
            return findings.no_one_cause()
        if suspect.kind == "blocked":
            return self._blocked(suspect)
        return self._wait(suspect.kind, suspect.route)

    def _wait(self, kind: str, route: str) -> Finding:
        if kind == "thread":
            return self._threads()
        if kind == "connection":
            return self._connections()
        suspect = leading(self.profile.of(kind, route=route), 0.4)
        if kind == "query":
            return self._query(route, suspect)
        if kind == "outbound" or (suspect and suspect.is_on_socket):
            return findings.downstream(route, suspect, self._typical(route, kind))
        return findings.unexplained_wait(route, suspect)

    def _typical(self, route: str, kind: str) -> float:
        """Seconds that one of a route's slow requests spent on this."""
        costs = self.slow_routes.get(route) or self.routes.get(route) or Costs()
        return costs.other / (costs["requests"] or 1) if kind == "other" else costs.each(kind)

    def _query(self, route: str, suspect: Suspect | None) -> Finding:
        if repeated := blame.repeated_query(self.profile, route):
            return findings.repeated_query(route, *repeated, is_shared=True)
        return findings.slow_query(route, suspect, self._typical(route, "query"), self._holder())

    def _holder(self) -> Suspect | None:
        """What keeps a transaction open while it sends no query."""
        idle = self.profile.of("outbound", "other", "blocked")
        return leading({sample: value for sample, value in idle.items() if sample.in_transaction})

    def _connections(self) -> Finding:
        queries = self.profile.of("query")
        holder, asker = self._holder(), leading(queries)
        if holder and holder.value >= sum(queries.values()) * 0.5:
            return findings.held_connections(holder, self.slow.share("connection"))
        if not asker:
            return findings.no_connection()
        costs = self.routes.get(asker.route)
        is_slow = not costs or costs["query"] > costs["queries"] * _SLOW_QUERY
        if is_slow or blame.repeated_query(self.profile, asker.route):
            return self._query(asker.route, asker)
        return findings.too_few_connections(self.slow.share("connection"))

    def _threads(self) -> Finding:
        working = self.profile.of("cpu", "connection", "query", "outbound", "other")
        holder = leading({sample: value for sample, value in working.items() if sample.in_thread})
        if not holder:
            return findings.no_one_cause()
        if holder.kind == "cpu":
            return self._loop()
        call = self._typical(holder.route, "outbound")
        if holder.kind in ("connection", "query") or call >= self.symptoms.slow * _NEARLY:
            return self._wait(holder.kind, holder.route)
        return findings.threads(holder, self.slow.share("thread"), self.profile.worker_model)

    def _limit(self) -> Finding:
        if self.reason in _LIMITS:
            return findings.other_limit(_LIMITS[self.reason], self.cpu_share)
        route = largest({route: costs["total"] for route, costs in self.routes.items()})
        share = self.routes[route]["total"] / self.all["total"]
        most = max(status.max_in_flight for status in self.profile.statuses.values())
        return findings.in_flight_limit(most, self.cpu_share, route if share >= 0.5 else None)

    def _loop(self) -> Finding:
        # Before the loop is full, a few long turns on it delay more requests than many short ones.
        harm = {
            (kind, route): sum(group[kind] * group.each(kind) for group in groups.values())
            for route, groups in self.profile.groups.items()
            for kind in ("cpu", "blocked")
        }
        kind, route = largest(harm)
        is_full = self.cpu_share >= 0.75 or (self.busy >= 0.7 and self.cpu_share >= 0.45)
        if is_full:
            kind = "blocked" if self.blocked_share > self.busy / 2 else "cpu"
        elif self.busy < 0.5 and self._longest(route, kind) < self.symptoms.slow / 10:
            return findings.pause()
        elif kind == "cpu" and self.cpu_share < 0.3 and self.slow.share("cpu") < 0.25:
            return findings.neighbours(self.cpu_share)
        if kind == "cpu":
            return self._cpu(self.profile.of("cpu", route=None if is_full else route))
        suspect = leading(self.profile.of("blocked"), 0.4)
        return self._blocked(suspect) if suspect else findings.pause()

    def _blocked(self, suspect: Suspect) -> Finding:
        return findings.blocked(suspect, self.blocked_share, self.profile.worker_model)

    def _longest(self, route: str, kind: str) -> float:
        return max(group.each(kind) for group in self.profile.groups[route].values())

    def _cpu(self, samples: dict[Sample, float]) -> Finding:
        total = sum(samples.values())
        named = [suspect for suspect in blame.suspects(samples) if suspect.frame]
        if not named or named[0].value < total * 0.25:
            route = largest({route: costs["cpu"] for route, costs in self.routes.items()})
            share = self.routes[route]["cpu"] / self.all["cpu"]
            return findings.spread_cpu(route, share, self.cpu_share)
        suspect = named[0]
        in_database = sum(
            value
            for sample, value in suspect.samples.items()
            if any(frame.file.startswith(_DATABASE_PACKAGES) for frame in sample.stack)
        )
        repeated = blame.repeated_query(self.profile, suspect.route)
        if repeated and in_database > suspect.value / 2:
            return findings.repeated_query(suspect.route, *repeated, is_shared=False)
        everywhere = next(
            other
            for other in blame.suspects(self.profile.of("cpu"))
            if other.lines.keys() & suspect.lines.keys()
        )
        share = everywhere.value / sum(self.profile.of("cpu").values())
        return findings.cpu(suspect, share, self.cpu_share, self._routes_alike(everywhere))

    def _routes_alike(self, suspect: Suspect) -> int:
        """How many routes pay about as much for it, as they all do for a middleware."""
        each = {}
        for route, costs in self.routes.items():
            # A full worker has few samples, so they give only a share of the CPU that was measured.
            sampled = sum(self.profile.of("cpu", route=route).values())
            share = suspect.routes.get(route, 0) / sampled if sampled else 1
            each[route] = costs.each("cpu") * share
        typical = each.get(suspect.route, 0)
        return sum(0 < typical / 3 <= cost <= typical * 3 for cost in each.values())
