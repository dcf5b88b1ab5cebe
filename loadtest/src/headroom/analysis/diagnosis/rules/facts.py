"""The figures of a failed run that the rules decide on."""

from headroom.analysis.diagnosis.blame import MOST, largest
from headroom.analysis.diagnosis.profile import BACKGROUND, HALF_A_LINE, Costs, Profile
from headroom.analysis.diagnosis.symptoms import Symptoms

NEARLY_SLOW = 0.8  # of the latency limit; nginx and the network add to what a worker measures
LOOP_FULL = 0.7  # of the run; random arrivals then queue all the time
ON_THE_LOOP = ("queue", "cpu", "starved", "blocked")
ON_THE_CRITICAL_PATH = 0.25  # of the requests' time; that part then matters to their latency

_CPU_GIL_BOUND = 0.9  # threads then wait for the GIL, which looks like any other wait
_OF_ONE_ROUTE = 0.1  # of the slow requests' time; a route with less cannot explain the failure
_HARMFUL_LAG = 0.2  # of the latency limit; a request meets the loop's lag several times
_LEAST_OWN_WAIT = 0.05  # seconds; scheduling alone can explain a shorter one
_OWN_WAIT_IN_LAGS = 10  # a busy loop adds a few lags to a wait, but not this many


class Facts:
    def __init__(self, profile: Profile, symptoms: Symptoms, duration: float) -> None:
        self.profile, self.symptoms, self.duration = profile, symptoms, duration
        self.routes = profile.routes()
        self.all = Costs(self.routes.values())
        self.too_slow = symptoms.limit * NEARLY_SLOW
        # A handler may go on after its reply, so only the routes whose replies were slow count.
        self.slow_routes = {
            route: costs
            for route, costs in profile.routes(symptoms.slow * NEARLY_SLOW).items()
            if route not in symptoms.quick_routes
        }
        self.slow = Costs(self.slow_routes.values())
        self.usage = [u for u in profile.usage if u.at <= duration + HALF_A_LINE] or profile.usage
        self.cpu, self.starved = sum(u.cpu for u in self.usage), sum(u.starved for u in self.usage)
        self.seconds = sum(u.seconds for u in profile.usage)  # of all the workers together
        self.cpu_share = min(self.cpu / sum(u.cpu_allowed for u in self.usage), 1)
        blocked = self.all["blocked"] + sum(profile.of("blocked", route=BACKGROUND).values())
        self.blocked_share = min(blocked / self.seconds, 1)
        # The loop was running, wanted to run, or was stuck.
        self.busy = (self.cpu + self.starved) / sum(u.seconds for u in self.usage)
        self.busy += self.blocked_share
        reason, count = next(iter(profile.refused_for.most_common(1)), ("", 0))
        self.refused_for = reason if count > symptoms.failures * MOST else ""

    def take_all_as_slow(self) -> None:
        """A service that refuses requests answers the rest in time."""
        self.slow_routes, self.slow = self.routes, self.all

    def typical(self, route: str, kind: str) -> float:
        """Seconds that one of a route's slow requests spent on this."""
        return (self.slow_routes.get(route) or self.routes.get(route) or Costs()).each(kind)

    def waits_for_its_own_sake(self, or_for_anything: bool = True) -> bool:
        """Whether some wait is far longer than the lag that a busy loop adds to every one."""
        lag = self.all.each("queue")
        is_lagging = lag >= self.symptoms.slow * _HARMFUL_LAG
        if is_lagging or self.slow.share(*ON_THE_LOOP) >= ON_THE_CRITICAL_PATH:
            return False
        counts_others = or_for_anything and self.cpu_share < _CPU_GIL_BOUND
        waits = [
            seconds
            for costs in self.slow_routes.values()
            if costs["total"] >= self.slow["total"] * _OF_ONE_ROUTE
            for seconds in (
                costs.each("outbound"),
                costs["query"] / (costs["queries"] or 1),
                costs.each("other") if counts_others else 0,
            )
        ]
        return max(waits, default=0) >= max(lag * _OWN_WAIT_IN_LAGS, _LEAST_OWN_WAIT)


def costliest(routes: dict[str, Costs], kind: str) -> tuple[str, float]:
    """The route that spent the most on this, and its share."""
    spent = {route: costs.spent_on(kind) for route, costs in routes.items()}
    route = largest(spent)
    return route, spent[route] / (sum(spent.values()) or 1)
