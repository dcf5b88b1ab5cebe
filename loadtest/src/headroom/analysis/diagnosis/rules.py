"""Decides the cause from where the slow requests spent their time. In doubt it says so.

A busy event loop makes every other wait look long, so the loop is looked at first. A wait for a
thread or a connection is blamed on whatever holds those, not on whoever waits.
"""

from headroom.analysis.diagnosis import blame, findings
from headroom.analysis.diagnosis.blame import MOST, STANDS_OUT, Suspect, largest, leading
from headroom.analysis.diagnosis.findings import Finding
from headroom.analysis.diagnosis.profile import HALF_A_LINE, WAITS, Costs, Profile, Sample
from headroom.analysis.diagnosis.symptoms import Symptoms

# Shares of the CPU that the workers may use.
_CPU_STARVED = 0.3  # a loop that is busy on less has lost its CPU to other processes
_CPU_FULL_IF_BUSY = 0.45  # a busy loop that gets this much is at its own limit
_CPU_STRAINED = 0.5  # from here, bursts begin to queue
_CPU_FULL = 0.75  # nginx and the kernel take most of the rest
_CPU_GIL_BOUND = 0.9  # threads then wait for the GIL, which looks like any other wait
# Shares of the run in which the event loop was busy, or blocked.
_LOOP_IDLE = 0.5  # below it, only a long turn or a pause can make a queue
_LOOP_FULL = 0.7  # random arrivals then queue all the time
_BLOCKED_STRAINED = 0.2  # each blocked turn is long, so it harms sooner than CPU use does
_BLOCKED_QUEUEING = 0.4  # enough to keep any limit on requests full
# Shares of the requests' time.
_ON_A_STRAINED_LOOP = 0.2  # enough, as a strained loop also lengthens every other wait
_ON_THE_CRITICAL_PATH = 0.25  # the loop, or a request's own CPU, then matters to its latency
_IN_ONE_WAIT = 0.45  # about half, with room for the error of sampling
_IN_POOL_QUEUES = 0.4  # these waits are near zero until a pool runs out
_IN_SLOW_QUERIES = 0.6  # more than half, as healthy routes spend much of their time in queries
_OF_ONE_ROUTE = 0.1  # a route with less cannot explain the failure
# Shares of the latency limit.
_NEARLY_SLOW = 0.8  # nginx and the network add to what a worker measures
_HARMFUL_LAG = 0.2  # a request meets the loop's lag several times
_HARMFUL_TURN = 0.1  # shorter turns cannot queue up to the limit on an idle loop
# Seconds.
_SLOW_QUERY = 0.01  # a lookup by index is far quicker
_CLOGGING_QUERY = 0.02  # as the mean of all queries, the quick ones included
_LEAST_OWN_WAIT = 0.05  # scheduling alone can explain a shorter one
# Other ratios.
_OWN_WAIT_IN_LAGS = 10  # a busy loop adds a few lags to a wait, but not this many
_LEAST_SEEN_SLOW = 0.25  # of the slow requests that the load saw; workers measure only a sample
_HOLDER_TO_QUERIES = 0.5  # an idle transaction is to blame once it rivals the queries' time
_HOT_FUNCTION = 0.25  # of the CPU samples; to mend a function with less would gain little
_SIMILAR_COST = 3  # times more or less, since a rare route has few samples

_ON_THE_LOOP = ("queue", "cpu", "starved", "blocked")
_DATABASE_PACKAGES = ("sqlalchemy/", "psycopg", "asyncpg/", "django/db/")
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
            for route, costs in profile.routes(symptoms.slow * _NEARLY_SLOW).items()
            if not symptoms.routes or route in symptoms.routes
        }
        self.slow = Costs(self.slow_routes.values())
        usage = [u for u in profile.usage if u.at <= duration + HALF_A_LINE] or profile.usage
        seconds, cpu = sum(u.seconds for u in usage), sum(u.cpu for u in usage)
        self.cpu_share = min(cpu / sum(u.cpu_allowed for u in usage), 1)
        self.blocked_share = min(self.all["blocked"] / sum(u.seconds for u in profile.usage), 1)
        # The loop was running, wanted to run, or was stuck.
        self.busy = (cpu + sum(u.starved for u in usage)) / seconds + self.blocked_share
        reason, count = next(iter(profile.refused_for.most_common(1)), ("", 0))
        self.reason = reason if count > symptoms.failures * MOST else ""

    def cause(self) -> Finding:
        is_refusing = self.profile.refused > self.symptoms.failures * MOST
        if self.reason in _QUEUES and not self.symptoms.hangs:
            return self._shedding()
        if is_refusing and self.symptoms.is_quick:
            self.slow_routes, self.slow = self.routes, self.all
        slow = self.slow
        if self.symptoms.hangs and self.busy < _LOOP_FULL:
            return self._by_samples()
        if slow["requests"] < self.all["requests"] * self.symptoms.slow_share * _LEAST_SEEN_SLOW:
            return findings.outside_the_workers()
        if self._loop_is_the_limit():
            return self._loop()
        if is_refusing and self.symptoms.is_quick and not self._is_queueing():
            return self._limit()
        is_strained = self.cpu_share >= _CPU_STRAINED or self.blocked_share >= _BLOCKED_STRAINED
        waits_outside = slow.share("query", "outbound") >= MOST
        enough = _ON_A_STRAINED_LOOP if is_strained and not waits_outside else MOST
        if slow.share(*_ON_THE_LOOP) >= enough:
            return self._loop()
        parts = {kind: slow.spent_on(kind) for kind in WAITS}
        kind = largest(parts)
        related = ("connection", "query") if kind in ("connection", "query") else (kind,)
        if sum(parts[each] for each in related) < slow["total"] * _IN_ONE_WAIT:
            return self._limit() if is_refusing else findings.no_one_cause()
        route, _ = _costliest(self.slow_routes, kind)
        return self._wait(kind, route)

    def _shedding(self) -> Finding:
        """The service says which queue it was. Its replies are then quick, so all of them count."""
        self.slow_routes, self.slow = self.routes, self.all
        if self.reason == "queue" or self._loop_is_the_limit():
            return self._loop()
        return self._threads() if self.reason == "threads" else self._connections()

    def _loop_is_the_limit(self) -> bool:
        is_full = self.busy >= _LOOP_FULL or self.cpu_share >= _CPU_FULL
        return is_full and not self._waits_for_its_own_sake()

    def _waits_for_its_own_sake(self) -> bool:
        """Whether some wait is far longer than the lag that a busy loop adds to every one."""
        lag = self.all.each("queue")
        is_lagging = lag >= self.symptoms.slow * _HARMFUL_LAG
        if is_lagging or self.slow.share(*_ON_THE_LOOP) >= _ON_THE_CRITICAL_PATH:
            return False
        waits = [
            seconds
            for route, costs in self.slow_routes.items()
            if costs["total"] >= self.slow["total"] * _OF_ONE_ROUTE
            for seconds in (
                costs.each("outbound"),
                costs["query"] / (costs["queries"] or 1),
                costs.each("other") if self.cpu_share < _CPU_GIL_BOUND else 0,
            )
        ]
        return max(waits, default=0) >= max(lag * _OWN_WAIT_IN_LAGS, _LEAST_OWN_WAIT)

    def _is_queueing(self) -> bool:
        """Then a limit only does its job, and what they queue for is the cause."""
        slow_queries = self.all["query"] > self.all["queries"] * _CLOGGING_QUERY
        return (
            self.all.share("thread", "connection") >= _IN_POOL_QUEUES
            or self.blocked_share >= _BLOCKED_QUEUEING
            or (slow_queries and self.all.share("query") >= _IN_SLOW_QUERIES)
        )

    def _by_samples(self) -> Finding:
        """Requests that never end have no costs yet, but they are sampled."""
        waits = self.profile.of(*WAITS, "blocked")
        if not (suspect := leading(waits, MOST)):
            return findings.no_one_cause()
        if suspect.kind == "blocked":
            return self._blocked(suspect)
        return self._wait(suspect.kind, suspect.route)

    def _wait(self, kind: str, route: str) -> Finding:
        if kind == "thread":
            return self._threads()
        if kind == "connection":
            return self._connections()
        suspect = leading(self.profile.of(kind, route=route), STANDS_OUT) or Suspect()
        if kind == "query":
            return self._query(route, suspect)
        if kind == "outbound" or suspect.is_on_socket:
            return findings.downstream(route, suspect, self._typical(route, kind))
        return findings.unexplained_wait(route, suspect)

    def _typical(self, route: str, kind: str) -> float:
        """Seconds that one of a route's slow requests spent on this."""
        return (self.slow_routes.get(route) or self.routes.get(route) or Costs()).each(kind)

    def _query(self, route: str, suspect: Suspect) -> Finding:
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
        if holder and holder.value >= sum(queries.values()) * _HOLDER_TO_QUERIES:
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
        if holder.kind in ("connection", "query") or call >= self.symptoms.slow * _NEARLY_SLOW:
            return self._wait(holder.kind, holder.route)
        return findings.threads(holder, self.slow.share("thread"), self.profile.worker_model)

    def _limit(self) -> Finding:
        if self.reason in _LIMITS:
            return findings.other_limit(_LIMITS[self.reason], self.cpu_share)
        route, share = _costliest(self.routes, "total")
        most = max(status.max_in_flight for status in self.profile.statuses.values())
        return findings.in_flight_limit(most, self.cpu_share, route if share >= MOST else None)

    def _loop(self) -> Finding:
        # Before the loop is full, a few long turns on it delay more requests than many short ones.
        harm = {
            (kind, route): sum(group[kind] * group.each(kind) for group in groups.values())
            for route, groups in self.profile.groups.items()
            for kind in ("cpu", "blocked")
        }
        kind, route = largest(harm)
        longest_turn = max(group.each(kind) for group in self.profile.groups[route].values())
        is_full = self.cpu_share >= (_CPU_FULL_IF_BUSY if self.busy >= _LOOP_FULL else _CPU_FULL)
        works_little = self.slow.share("cpu") < _ON_THE_CRITICAL_PATH
        if is_full:
            kind = "blocked" if self.blocked_share > self.busy * MOST else "cpu"
        elif self.busy < _LOOP_IDLE and longest_turn < self.symptoms.slow * _HARMFUL_TURN:
            return findings.pause()
        elif kind == "cpu" and self.cpu_share < _CPU_STARVED and works_little:
            return findings.neighbours(self.cpu_share)
        if kind == "cpu":
            return self._cpu(self.profile.of("cpu", route=None if is_full else route))
        suspect = leading(self.profile.of("blocked"), STANDS_OUT)
        return self._blocked(suspect) if suspect else findings.pause()

    def _blocked(self, suspect: Suspect) -> Finding:
        return findings.blocked(suspect, self.blocked_share, self.profile.worker_model)

    def _cpu(self, samples: dict[Sample, float]) -> Finding:
        total = sum(samples.values())
        named = [suspect for suspect in blame.suspects(samples) if suspect.frame]
        if not named or named[0].value < total * _HOT_FUNCTION:
            return findings.spread_cpu(*_costliest(self.routes, "cpu"), self.cpu_share)
        suspect = named[0]
        repeated = blame.repeated_query(self.profile, suspect.route)
        if repeated and suspect.is_mostly(_is_in_database_client):
            return findings.repeated_query(suspect.route, *repeated, is_shared=False)
        everywhere = next(
            other
            for other in blame.suspects(self.profile.of("cpu"))
            if other.lines.keys() & suspect.lines.keys()
        )
        share = everywhere.value / sum(self.profile.of("cpu").values())
        return findings.cpu(suspect, share, self.cpu_share, self._is_shared(everywhere))

    def _is_shared(self, suspect: Suspect) -> bool:
        """Whether several routes pay about as much for it, as they all do for a middleware."""
        each = {}
        for route, costs in self.routes.items():
            # A full worker has few samples, so they give only a share of the CPU that was measured.
            sampled = sum(self.profile.of("cpu", route=route).values())
            share = suspect.routes.get(route, 0) / sampled if sampled else 1
            each[route] = costs.each("cpu") * share
        typical = each.get(suspect.route, 0)
        low, high = typical / _SIMILAR_COST, typical * _SIMILAR_COST
        return sum(0 < low <= cost <= high for cost in each.values()) > 1


def _costliest(routes: dict[str, Costs], kind: str) -> tuple[str, float]:
    """The route that spent the most on this, and its share."""
    spent = {route: costs.spent_on(kind) for route, costs in routes.items()}
    route = largest(spent)
    return route, spent[route] / (sum(spent.values()) or 1)


def _is_in_database_client(sample: Sample) -> bool:
    return any(frame.file.startswith(_DATABASE_PACKAGES) for frame in sample.stack)
