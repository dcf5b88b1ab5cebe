"""Serve /metrics from `serve` itself, so that it answers while the workers are swamped or dead."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from headroom_runtime.config.parsers import split_endpoint
from headroom_runtime.rundir import RunDir
from headroom_runtime.serve.monitoring.cpu_use import CpuUse
from headroom_runtime.serve.monitoring.profiles import Profiles
from headroom_runtime.telemetry.metrics import files as names

KINDS = ("counter", "gauge", "histogram", "summary")
OUR_FILES = "*_http_w*.db"
PROXY_ERRORS = "proxy_errors"
REFUSED = "http_requests_refused"
READY = "instance_ready"
PROBE_TIMEOUT = 5  # seconds that a readiness probe is taken to wait
CLIENT_TIMEOUT = 30  # or a client of /profile that stops reading keeps sampling on
OUR_NAMES = {PROXY_ERRORS, REFUSED, READY, names.WORKER_CPU, names.WORKER_MEMORY}
OUR_NAMES |= {names.DURATION, names.IN_FLIGHT, names.STREAMS, names.WEBSOCKETS, names.BODY_BYTES}
OUR_NAMES |= {names.MEASURED, names.COST, names.HELD, names.QUERIES}


def _merge(files: Iterable[Path]) -> Iterable[Metric]:
    return MultiProcessCollector.merge(sorted(map(str, files)))  # type: ignore[no-untyped-call, no-any-return]


def _set_apart(metric: Metric) -> Metric:
    """Under a name of ours, the app's metric would count each request twice in the alerts."""
    if metric.name.removesuffix("_total") in OUR_NAMES:
        metric.name = f"app_{metric.name}"
        metric.samples = [sample._replace(name=f"app_{sample.name}") for sample in metric.samples]
    return metric


def _counter(name: str, meaning: str, label: str, counts: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(name, meaning, labels=[label])
    for value, count in sorted(dict(counts).items()):
        family.add_metric([value], count)
    return family


@dataclass(eq=False)
class ServiceCollector:
    run: RunDir
    proxy_errors: Mapping[str, int]
    refused: Mapping[str, int]

    def collect(self) -> Iterator[Metric]:
        names.forget_dead_workers(self.run.metrics)
        files = {path for kind in KINDS for path in self.run.metrics.glob(f"{kind}_*.db")}
        ours = {path for path in files if path.match(OUR_FILES)}
        merged = {metric.name: metric for metric in _merge(ours)}
        is_ready = self._is_ready(merged.pop(names.HEARTBEAT, None))
        yield GaugeMetricFamily(READY, "1 while a worker would answer /readyz", is_ready)
        yield from merged.values()
        yield from map(_set_apart, _merge(files - ours))
        meaning = "Error replies that nginx made in place of the app, and replies that it cut off"
        yield _counter(PROXY_ERRORS, meaning, "status", self.proxy_errors)
        yield _counter(REFUSED, "Requests that got 503 for overload", "reason", self.refused)

    def _is_ready(self, heartbeat: Metric | None) -> bool:
        """Without asking a worker, which would hold up the scrape when all are stuck."""
        if not heartbeat or not self.run.live.exists() or self.run.draining.exists():
            return False
        return any(monotonic() - beat.value < PROBE_TIMEOUT for beat in heartbeat.samples)


def start_exporter(bind: str, collector: ServiceCollector, facts: Mapping[str, object]) -> None:
    """`facts` begin each of `serve`'s own lines in /profile."""
    cpu_use, deaths = CpuUse(), collector.run.deaths

    def status() -> dict[str, object]:
        return {
            **facts,
            "proxy_errors": dict(collector.proxy_errors),
            "refused": dict(collector.refused),
            "cpu_use": cpu_use.read(),
            "deaths": Counter(deaths.read_text().splitlines() if deaths.exists() else ()),
        }

    registry = CollectorRegistry()
    registry.register(collector)
    host, port = split_endpoint(bind)
    server: Any = start_http_server(port, host, registry)[0]
    server.RequestHandlerClass.timeout = CLIENT_TIMEOUT
    server.set_app(Profiles(server.get_app(), collector.run.askers, status))
