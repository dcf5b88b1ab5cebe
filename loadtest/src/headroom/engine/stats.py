"""Locust's own statistics, which a locustfile may read. The verdict does not use them."""

from collections.abc import Callable
from typing import Any

from locust.env import Environment
from locust.stats import RequestStats, StatsEntry, StatsError

# Locust keeps a histogram for every distinct URL, and an entry for every distinct error.
_MOST_ENTRIES = 1000
_OTHERS = "(other routes)"


def bound(stats: RequestStats, on_error: Callable[[str, str, Any], None]) -> None:
    log_error = stats.log_error

    def named(method: str, name: str) -> str:
        known = len(stats.entries) < _MOST_ENTRIES or (name, method) in stats.entries
        return name if known else _OTHERS

    def bounded_request(method: str, name: str, response_time: int, content_length: int) -> None:
        stats.total.log(response_time, content_length)
        entry = stats.entries.get((name, method)) or stats.get(named(method, name), method)
        entry.log(response_time, content_length)

    def bounded_error(method: str, name: str, error: Any) -> None:
        on_error(method, name, error)
        shown = error if len(stats.errors) < _MOST_ENTRIES else "(other errors)"
        log_error(method, named(method, name), shown)

    vars(stats).update(log_request=bounded_request, log_error=bounded_error)


def send_to_master(environment: Environment) -> None:
    """Locust does this every 3 s, which would leave the end of a run out."""
    runner: Any = environment.runner
    data: dict[str, Any] = {}
    hook: Any = environment.events.report_to_master
    hook.fire(client_id=runner.client_id, data=data)
    runner.send_message("stats", data)


def pack(stats: RequestStats) -> dict[str, Any]:
    entries = [entry.serialize() for entry in (stats.total, *stats.entries.values())]
    return {"entries": entries, "errors": stats.serialize_errors()}


def unpack(packed: dict[str, Any]) -> RequestStats:
    stats = RequestStats(use_response_times_cache=False)
    for position, data in enumerate(packed["entries"]):
        entry = stats.get(data["name"], data["method"]) if position else stats.total
        entry.extend(StatsEntry.unserialize(data, stats))
    stats.errors = {key: StatsError.unserialize(error) for key, error in packed["errors"].items()}
    return stats
