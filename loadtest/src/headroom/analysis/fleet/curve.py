"""Fits the Universal Scalability Law to measured capacities, and sizes a fleet from it."""

from collections.abc import Iterator, Sequence

import msgspec

from headroom.options.units import show_range, show_rate, show_share
from headroom.result import Curve, Point, Sizing

_MOST_REPLICAS = 10_000
# How far one search's capacity may be from another's, on the same pods.
_DOUBT = 1.05


def fit(points: Sequence[Point]) -> Curve | None:
    """Least squares through the first point, never bending upwards.

    The law is linear in n / capacity = a + b (n - 1) + c n (n - 1). Two points leave c at 0.
    """
    if len(points) < 2 or not all(point.capacity for point in points):
        return None
    first, cost = points[0].replicas, points[0].replicas / points[0].capacity
    rows = []
    for point in points[1:]:
        n, weight = point.replicas, point.capacity / point.replicas  # for relative errors
        rows.append(
            ((n - first) * weight, (n * (n - 1) - first * (first - 1)) * weight, 1 - cost * weight)
        )

    def misfit(pair: tuple[float, float]) -> float:
        return round(sum((y - pair[0] * u - pair[1] * v) ** 2 for u, v, y in rows), 12)

    b, c = min((pair for pair in _solutions(rows) if min(pair) >= 0), key=misfit)
    a = cost - (first - 1) * (b + c * first)
    return Curve(1 / a, b / a, c / a) if a > 0 else None


def _solutions(rows: list[tuple[float, float, float]]) -> Iterator[tuple[float, float]]:
    """The best with neither term, with each alone, and with both."""
    uu, uv, vv, uy, vy = (
        sum(row[i] * row[j] for row in rows) for i, j in ((0, 0), (0, 1), (1, 1), (0, 2), (1, 2))
    )
    yield from [(0.0, 0.0), (uy / uu, 0.0)]
    if len(rows) > 1:
        determinant = uu * vv - uv * uv
        yield 0.0, vy / vv
        yield (uy * vv - vy * uv) / determinant, (vy * uu - uy * uv) / determinant


def ceiling(curve: Curve) -> float:
    return max(curve.at(n) for n in range(1, _MOST_REPLICAS))


def size(curve: Curve, points: Sequence[Point], target: float, utilisation: float) -> Sizing | None:
    """None if no number of replicas would do. `sizing.add_limits` comes next."""
    needed = target / utilisation
    if not (working := _enough(curve, needed)):
        return None
    most = points[-1].replicas
    beyond = f", extrapolated from at most {most}" if working + 1 > most else ""
    arithmetic = [
        f"{show_rate(target)} / {show_share(utilisation)} utilisation "
        f"= {show_rate(needed)} of capacity",
        f"the fitted curve first reaches that at {working}, with {show_rate(curve.at(working))}",
        f"{working} + 1 that may be lost = {working + 1} replicas{beyond}",
    ]
    sized = Sizing(target, utilisation, working + 1, 0, arithmetic, sets_max_in_flight=False)
    if beyond:
        sized.extrapolated = True
        least, at_worst = (_if_off_by(points, needed, factor) for factor in (_DOUBT, 1 / _DOUBT))
        sized.replica_range = (
            min(least or working, working) + 1,
            at_worst and max(at_worst, working) + 1,
        )
        doubt = f"if the last capacity is {show_share(_DOUBT - 1)} off"
        arithmetic.append(f"{doubt}, that is {show_range(*sized.replica_range)} replicas")
    return sized


def _enough(curve: Curve, needed: float) -> int | None:
    return next((n for n in range(1, _MOST_REPLICAS) if round(curve.at(n) - needed, 6) >= 0), None)


def _if_off_by(points: Sequence[Point], needed: float, factor: float) -> int | None:
    """The last point decides how much the curve bends."""
    last = msgspec.structs.replace(points[-1], capacity=points[-1].capacity * factor)
    other = fit([*points[:-1], last])
    return _enough(other, needed) if other else None
