"""Locust's own statistics, which a locustfile may read. The verdict does not use them."""

from collections.abc import Callable
from typing import Any

from locust.event import Events
from locust.stats import RequestStats, setup_distributed_stats_event_listeners

# Locust keeps a histogram for every distinct URL, and an entry for every distinct error.
_MOST_ENTRIES = 1000
_OTHERS = "(other routes)"


def bound(stats: RequestStats, on_error: Callable[[str, str, Any], None]) -> None:
    log_request, log_error = stats.log_request, stats.log_error
    routes: set[tuple[str, str]] = set()

    def named(method: str, name: str) -> str:
        if len(routes) < _MOST_ENTRIES:
            routes.add((method, name))
        return name if (method, name) in routes else _OTHERS

    def bounded_request(method: str, name: str, response_time: int, content_length: int) -> None:
        log_request(method, named(method, name), response_time, content_length)

    def bounded_error(method: str, name: str, error: Any) -> None:
        on_error(method, name, error)
        shown = error if len(stats.errors) < _MOST_ENTRIES else "(other errors)"
        log_error(method, named(method, name), shown)

    vars(stats).update(log_request=bounded_request, log_error=bounded_error)


def pack(stats: RequestStats) -> dict[str, Any]:
    """In the form of a worker's report."""
    events, report = _events_of(stats), dict[str, Any]()
    events.report_to_master.fire(client_id="", data=report)
    events.worker_report.fire(client_id="", data=report)  # puts back what reporting took out
    return report


def unpack(report: dict[str, Any]) -> RequestStats:
    stats = RequestStats(use_response_times_cache=False)
    _events_of(stats).worker_report.fire(client_id="", data=report)
    return stats


def _events_of(stats: RequestStats) -> Any:
    """Events that the locustfile does not hear."""
    events = Events()  # type: ignore[no-untyped-call]
    setup_distributed_stats_event_listeners(events, stats)
    return events
