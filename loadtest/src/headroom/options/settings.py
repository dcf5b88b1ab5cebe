"""Every option, once: its flag, its key in capacity.toml, its default and how it is read."""

# ruff: noqa: RUF009  (the calls in `Settings` make fields, not defaults)
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from headroom.options import units
from headroom.result import Limits
from headroom.wire.urls import masked_url, route_name

MOST_PROCESSES = 128
AUTO = -1


@dataclass(frozen=True)
class Option:
    parse: Callable[[str], Any]
    metavar: str
    help: str
    default: str | None = None
    short: str | None = None
    repeats: bool = False


def parse_url(text: str) -> str:
    text = text.strip()
    # In a malformed URL there is no telling where a password ends, so mask generously.
    shown = masked_url(re.sub(r"(?s)^(\w+://)?.*@", r"\1***@", text))
    if "://" not in text:
        raise ValueError(f"the scheme is missing; write http://{shown}, or the same with https")
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or " " in text or not text.isprintable():
        raise ValueError(
            f'"{shown}" is not an HTTP address; write it like http://127.0.0.1:8000/path, '
            "with spaces and other special characters percent-encoded"
        )
    return parts._replace(fragment="").geturl()


def parse_header(text: str) -> tuple[str, str]:
    name, colon, value = (part.strip() for part in text.partition(":"))
    # No message here quotes the text, which may be a credential.
    if not colon or not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("a name and a colon must come first; write it like 'X-Api-Key: value'")
    if not (value.isascii() and value.isprintable()):
        raise ValueError(f"the value of {name} must be one line of ASCII; encode the rest")
    return name, value


def parse_address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", text.strip())
    if not match or not 0 < int(match[2]) < 65536:
        raise ValueError(f'"{text}" is not a host and a port; write it like 10.0.0.5:5557')
    return match[1], int(match[2])


def parse_arrivals(text: str) -> str:
    if (word := text.strip().lower()) not in ("even", "poisson"):
        raise ValueError(f'"{text}" is not a kind of arrivals; write even or poisson')
    return word


def parse_switch(text: str) -> bool:
    if (word := text.strip().lower()) not in ("true", "false"):
        raise ValueError(f'"{text}" is neither true nor false; write one of those')
    return word == "true"


def parse_path(text: str) -> Path:
    if not text.strip():
        raise ValueError("the file name is empty")
    return Path(text.strip()).expanduser()


def parse_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name := text.strip(), re.ASCII):
        raise ValueError(f'"{text}" is not a name; write it alone, like my-service')
    return name


def parse_word(text: str) -> str:
    word = text.strip()
    if not word or not word.isprintable():
        raise ValueError("it is empty, or not one line of text")
    return word


def parse_cpu(text: str) -> str:
    if not re.fullmatch(r"\d+m|\d+(\.\d+)?", amount := text.strip()):
        raise ValueError(f'"{text}" is not an amount of CPU; write it like 1 or 500m')
    return amount


def parse_counts(text: str) -> list[int]:
    counts = sorted({units.count(part) for part in re.split(r"[,\s]+", text.strip(", "))})
    if len(counts) < 2 or not counts[0]:
        raise ValueError(f'"{text}" is not two or more counts above 0; write it like 1,2,4')
    return counts


def parse_precision(text: str) -> float:
    if (share := units.share(text)) < 0.01:
        raise ValueError(f'"{text}" is finer than a search can go; write 1% or more')
    return share


def parse_processes(text: str) -> int:
    if text.strip().lower() == "auto":
        return AUTO
    try:
        count = units.count(text)
    except ValueError as error:
        raise ValueError(f"{error}, or write auto") from None
    if count > MOST_PROCESSES:
        raise ValueError(
            f"{count} is above the limit of {MOST_PROCESSES} on one machine; write auto for one "
            "on each CPU, and add machines with --workers"
        )
    return count


def parse_tags(text: str) -> list[str]:
    if not (tags := text.replace(",", " ").split()):
        raise ValueError("there is no tag; write them like checkout,search")
    return tags


def _option(*declaration: Any, **more: Any) -> Any:
    return field(metadata={"option": Option(*declaration, **more)})


_url = partial(_option, parse_url, "URL")
_file = partial(_option, parse_path, "FILE")
_name = partial(_option, parse_name, "NAME")
_image = partial(_option, parse_word, "IMAGE")
_switch = partial(_option, parse_switch, "", default="false")
_tags = partial(_option, parse_tags, "TAG,TAG...", repeats=True)
_rate = partial(_option, units.rate, "R")
_count = partial(_option, units.count, "N")
_share = partial(_option, units.share, "PERCENT")
_time = partial(_option, units.positive_seconds, "TIME")
_latency = partial(_option, units.milliseconds, "TIME")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Times are in seconds, except the percentiles' limits, which are in milliseconds."""

    url: str | None = _url("What to GET, or the locustfile's host.")
    base_url: str | None = _url("The host; capacity.toml is still read.")
    locustfile: Path | None = _file("What to send.", short="-f")
    header: list[tuple[str, str]] = _option(
        parse_header, "'NAME: VALUE'", "Send with every request.", short="-H", repeats=True
    )
    insecure: bool = _switch("Accept any TLS certificate.")
    expect: str | None = _option(str, "TEXT", "Every body must contain this.")
    reject: str | None = _option(parse_word, "TEXT", "No body may contain this.")
    tags: list[list[str]] = _tags("Run only the tasks with these tags.")
    exclude_tags: list[list[str]] = _tags("Leave these tasks out.")
    metrics: list[str] = _url("An instance's metrics port, for the diagnosis.", repeats=True)

    rate: float | None = _rate("Requests a second; for find, the first step.")
    duration: float = _time("How long to measure (each step).", "30s")
    warmup: float = _option(units.seconds, "TIME", "Load sent first, not judged.", "5s")
    timeout: float = _time("A request fails after this long.", "10s")
    arrivals: str = _option(parse_arrivals, "even|poisson", "Request spacing.", "poisson")
    seed: int = _count("Seed of the Poisson timetable.", "1")
    connections: int = _count("Connections to keep busy.", "2000")

    p50: float | None = _latency("50% of replies must come within this.")
    p95: float | None = _latency("95% of replies must come within this.")
    p99: float = _latency("99% of replies must come within this.", "250ms")
    max_gap: float | None = _time("The longest wait between a stream's events.")
    max_errors: float = _share("How many may fail.", "0.1%")
    baseline: Path | None = _file("Fail if worse than this earlier JSON result.")
    tolerance: float = _share("How much worse than the baseline is fine.", "10%")

    processes: int = _option(parse_processes, "N|auto", "Load processes on this machine.", "1")
    workers: int = _count("Also wait for N `headroom worker` processes.", "0")
    listen: tuple[str, int] | None = _option(
        parse_address, "HOST:PORT", "Where those workers connect."
    )

    max_rate: float | None = _rate("Never offer more than this.")
    precision: float = _option(
        parse_precision, "PERCENT", "How narrow a bracket ends the search.", "5%"
    )
    target: float | None = _rate("Size a fleet for this rate.")
    utilisation: float = _option(
        units.positive_share, "PERCENT", "How busy its replicas may be.", "70%"
    )
    values: Path | None = _file("Write the sizing as Helm values.")

    context: str | None = _option(parse_word, "NAME", "kubectl's context. No default.")
    namespace: str | None = _name("Default: the context's.")
    deployment: str | None = _name("The service's Deployment.")
    in_cluster: int = _count("Send the load from N pods.", "0")
    image: str | None = _image("Built from loadtest/Dockerfile.")
    pod_cpu: str = _option(parse_cpu, "CPU", "What each of those pods requests.", "1")
    patience: float = _time("How long to wait for pods.", "5m")

    compose: Path | None = _file("For scale and kill: a running compose project.")
    service: str = _name("Which of its services.", "app")
    yes: bool = _switch("Do not ask first.", short="-y")
    replicas: list[int] = _option(parse_counts, "N,N...", "Counts to measure.", "1,2,4")
    min_efficiency: float = _share("The least share of linear scaling.", "70%")
    verify: bool = _switch("Test the fleet at --target.")
    start_replicas: int | None = _count("Scale to this many first.")
    max_lost: int = _count("Requests that the rollout may fail.", "0")
    new_image: str | None = _image("Roll out this image, and then the old one.")
    allowance: float = _time("Unjudged time after the kill.", "5s")
    start_rate: float | None = _rate("The load before the step; else --rate / 4.")

    json: Path | None = _file("Write the result as JSON.")
    html: Path | None = _file("Write a report that needs no network.")
    markdown: Path | None = _file("Write a summary for CI.")
    junit: Path | None = _file("Write JUnit XML.")

    routes: dict[str, Limits]
    arguments: Sequence[str] = ()
    """The locustfile's own, typed after --."""

    @property
    def headers(self) -> dict[str, str]:
        return dict(self.header)

    @property
    def limits(self) -> Limits:
        routes = {route_name(name, self.routes): own for name, own in self.routes.items()}
        return Limits(self.p50, self.p95, self.p99, self.max_errors, routes)

    @property
    def address(self) -> str | None:
        """The host for a locustfile, or else the whole URL to GET."""
        if self.locustfile:
            host = self.base_url or self.url
            return host and host.rstrip("/")
        if self.base_url and self.url:
            base = urlsplit(self.base_url)
            return urlsplit(self.url)._replace(scheme=base.scheme, netloc=base.netloc).geturl()
        return self.base_url or self.url


OPTIONS: dict[str, Option] = {
    f.name.replace("_", "-"): f.metadata["option"] for f in fields(Settings) if f.metadata
}
