"""Serve /metrics from `serve` itself, so that it answers while the workers are swamped or dead."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from headroom_runtime.metric_files import DURATION, IN_FLIGHT, forget_dead_workers
from headroom_runtime.parsers import split_endpoint

KINDS = ("counter", "gauge", "histogram", "summary")
OUR_FILES = "*_http_w*.db"
PROXY_ERRORS = "proxy_errors"
OUR_NAMES = (DURATION, IN_FLIGHT, PROXY_ERRORS)


def _merge(files: Iterable[Path]) -> Iterable[Metric]:
    merged: Iterable[Metric] = MultiProcessCollector.merge(sorted(map(str, files)))  # type: ignore[no-untyped-call]
    return merged


def _set_apart(metric: Metric) -> Metric:
    """Under a name of ours, the app's metric would count each request twice in the alerts."""
    if metric.name.removesuffix("_total") in OUR_NAMES:
        metric.name = f"app_{metric.name}"
        metric.samples = [sample._replace(name=f"app_{sample.name}") for sample in metric.samples]
    return metric


class ServiceCollector:
    def __init__(self, folder: Path, proxy_errors: Mapping[str, int]) -> None:
        self.folder, self.proxy_errors = folder, proxy_errors

    def collect(self) -> Iterator[Metric]:
        forget_dead_workers(self.folder)
        files = {path for kind in KINDS for path in self.folder.glob(f"{kind}_*.db")}
        ours = {path for path in files if path.match(OUR_FILES)}
        yield from _merge(ours)
        yield from map(_set_apart, _merge(files - ours))
        errors = CounterMetricFamily(
            PROXY_ERRORS, "Error replies that nginx made in place of the app", labels=["status"]
        )
        for status, count in sorted(dict(self.proxy_errors).items()):
            errors.add_metric([status], count)
        yield errors


def start_exporter(bind: str, folder: Path, proxy_errors: Mapping[str, int]) -> None:
    registry = CollectorRegistry()
    registry.register(ServiceCollector(folder, proxy_errors))
    host, port = split_endpoint(bind)
    start_http_server(port, host, registry)
