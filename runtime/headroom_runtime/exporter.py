"""Serve /metrics from `serve` itself, so that it answers while the workers are swamped or dead."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from headroom_runtime.metric_files import forget_dead_workers
from headroom_runtime.parsers import split_endpoint


class ServiceCollector:
    def __init__(self, folder: Path, proxy_errors: Mapping[str, int]) -> None:
        self.folder, self.proxy_errors = folder, proxy_errors

    def collect(self) -> Iterator[Metric]:
        forget_dead_workers(self.folder)
        yield from MultiProcessCollector(None, str(self.folder)).collect()  # type: ignore[no-untyped-call]
        errors = CounterMetricFamily(
            "proxy_errors", "Error replies that nginx made in place of the app", labels=["status"]
        )
        for status, count in sorted(dict(self.proxy_errors).items()):
            errors.add_metric([status], count)
        yield errors


def start_exporter(bind: str, folder: Path, proxy_errors: Mapping[str, int]) -> None:
    registry = CollectorRegistry()
    registry.register(ServiceCollector(folder, proxy_errors))
    host, port = split_endpoint(bind)
    start_http_server(port, host, registry)
