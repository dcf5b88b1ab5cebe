"""The command line."""

import dataclasses
import re
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

from headroom import result
from headroom.analysis import baseline as baselines
from headroom.analysis import verdict
from headroom.commands.check import check
from headroom.commands.compare import compare
from headroom.commands.drill.command import run_drill
from headroom.commands.find import find
from headroom.commands.peak import peak
from headroom.errors import CannotRun
from headroom.load import generator
from headroom.options import config, interrupt
from headroom.options.settings import OPTIONS, Settings, parse_switch
from headroom.options.units import show_rate
from headroom.report.files import publish, refuse_unwritable, spare_finished
from headroom.report.progress import Progress
from headroom.result import Result
from headroom.targets.kubernetes.deployment import with_address
from headroom.wire.text import masked, printable
from headroom.wire.urls import MASK, route_name

_EXIT_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}
_COULD_NOT_RUN = 2
_INTERRUPTED = 130

_LOAD = (
    *("rate", "duration", "warmup", "p50", "p95", "p99", "max-gap", "max-errors", "timeout"),
    *("locustfile", "base-url", "header", "insecure", "arrivals", "seed"),
    *("expect", "reject", "tags", "exclude-tags", "metrics"),
    *("processes", "workers", "listen"),
    *("in-cluster", "image", "pod-cpu", "context", "namespace", "deployment", "patience"),
)
_SEARCH = ("max-rate", "precision", "target", "utilisation", "values")
# Shorter than a check's, so that a search ends within five minutes.
_STEP = {"duration": "15s", "warmup": "3s"}
_REPORTS = ("json", "html", "markdown", "junit")
_OUTPUTS = ("baseline", "tolerance", *_REPORTS)
_DRILLS = {
    "scale": (
        "Do more replicas give more capacity?",
        ("replicas", "min-efficiency", *_SEARCH, "verify", "compose", "service"),
    ),
    "rollout": (
        "Does restarting every replica lose requests?",
        ("start-replicas", "max-lost", "new-image", "compose"),
    ),
    "kill": (
        "Do the other replicas hold the load when one dies?",
        ("start-replicas", "allowance", "compose", "service"),
    ),
    "autoscale": ("Does the autoscaler catch up with a step in load?", ("start-rate", "compose")),
}

F = TypeVar("F", bound=Callable[..., Any])


def _options(*keys: str, shown: dict[str, str] | None = None, **defaults: str) -> Callable[[F], F]:
    """Declares flags that stay text here, so that they are read just as capacity.toml is."""

    def declare(command: F) -> F:
        for key in reversed(keys):
            option = OPTIONS[key]
            is_flag = option.parse is parse_switch
            default = None if is_flag else (shown or defaults).get(key, option.default)
            command = click.option(
                *filter(None, (option.short, f"--{key}")),
                metavar=option.metavar,
                help=option.help + (f"  [default: {default}]" if default else ""),
                multiple=option.repeats,
                is_flag=is_flag,
                default=defaults.get(key),
            )(command)
        return command

    return declare


_config_option = click.option(
    "--config", "file", metavar="FILE", type=Path, help="Read this in place of capacity.toml."
)


class _WithLocustfile(click.Command):
    """Keeps what follows -- for the locustfile, and takes `--tags a b` as Locust does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ours: list[str] = []
        for position, word in enumerate(args):
            # `check -- URL` is the usual way to say that the flags have ended.
            if word == "--" and not re.match(r"[^-].*:", "".join(args[position + 1 :][:1])):
                ctx.meta["arguments"] = args[position + 1 :]
                break
            if ours[-2:-1] in (["--tags"], ["--exclude-tags"]) and not re.match(r"-|.*://", word):
                ours[-1] += f",{word}"
            else:
                ours.append(word)
        return super().parse_args(ctx, ours)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- LOCUSTFILE'S ARGUMENTS]"]


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> None:
        """Left alone, Python would exit 1 on a crash, and that means a failed verdict."""
        interrupt.catch()
        try:
            super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except CannotRun as error:
            click.echo(f"headroom: {printable(masked(str(error)))}", err=True)
            sys.exit(_INTERRUPTED if interrupt.requested.is_set() else _COULD_NOT_RUN)
        except Exception:
            click.echo(masked(traceback.format_exc()), err=True, nl=False)
            sys.exit(_COULD_NOT_RUN)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="headroom-loadtest")
def main() -> None:
    """Find out how much load an HTTP service holds.

    With no URL, check, find and drill read ./capacity.toml, else ./loadtest/capacity.toml.

    Exit status: 0 pass, 1 fail, 2 could not run, 3 inconclusive, 130 interrupted.
    """


@main.command("check", cls=_WithLocustfile)
@click.argument("url", required=False)
@_options(*_LOAD, *_OUTPUTS)
@_config_option
def check_command(file: Path | None, **flags: Any) -> None:
    """Does the service hold this rate within the limits?"""
    _run(check, with_address(_settings(flags, file, discover=not flags["url"])))


@main.command("find", cls=_WithLocustfile)
@click.argument("url", required=False)
@_options(*_LOAD, *_SEARCH, *_OUTPUTS, shown=_STEP)
@_config_option
def find_command(file: Path | None, **flags: Any) -> None:
    """Find the highest rate that holds, and size a fleet."""
    _run(find, with_address(_settings(flags, file, not flags["url"], **_STEP)))


@main.command("peak")
@click.argument("url")
@_options("connections", "duration", "timeout", "expect", "header", "insecure", timeout="2s")
@_options(*_OUTPUTS)
def peak_command(**flags: Any) -> None:
    """Measure the flat-out ceiling of one URL with wrk."""
    _run(peak, _settings(flags))


@main.command("compare", cls=_WithLocustfile)
@click.argument("base", metavar="BASE_URL")
@click.argument("new", metavar="NEW_URL")
@_options("rate", "duration", "warmup", "max-errors", "timeout", "locustfile", "header", "insecure")
@_options("expect", "reject", "max-gap", "tags", "exclude-tags", "metrics", "processes", *_REPORTS)
@_config_option
def compare_command(base: str, new: str, file: Path | None, **flags: Any) -> None:
    """Does any route cost more in the new version?"""
    urls = config.parse("url", base, "BASE_URL"), config.parse("url", new, "NEW_URL")
    # A file's reports are those of its check, and both sides must be loaded from here.
    typed = _settings(flags)
    own = {name: getattr(typed, name) for name in (*_REPORTS, "values", "workers", "listen")}
    # Bursts would only add noise to what one request costs.
    own |= {"in_cluster": 0, "arrivals": "even"}
    settings = dataclasses.replace(_settings(flags, file, discover=True), **own)
    refuse_unwritable(settings)
    _finish(compare(urls, settings, Progress()), settings)


@main.command("scenario")
@click.argument("url")
@click.option("--openapi", metavar="URL|FILE", help="The description.  [default: URL/openapi.json]")
@click.option(
    "--traffic", metavar="URL|FILE", multiple=True, help="An access log, metrics or a HAR file."
)
@click.option("--login", metavar="USER", help="Log in, with the password in HEADROOM_PASSWORD.")
@click.option("--writes", is_flag=True, help="Also sign up, create, change and delete.")
@click.option("-o", "--output", metavar="FILE", type=Path, help="Where to write the locustfile.")
@_options("header", "insecure")
def scenario_command(
    openapi: str | None,
    traffic: tuple[str, ...],
    login: str | None,
    writes: bool,
    output: Path | None,
    **flags: Any,
) -> None:
    """Write a locustfile from an API's description and its traffic, and try it."""
    from headroom.commands.scenario.command import write_scenario  # its libraries are slow to load

    write_scenario(_settings(flags), openapi, traffic, login, writes, output)


@main.group("drill")
def drill_group() -> None:
    """Load a deployment, act on it, and judge how it copes."""


def _add_drill(kind: str, question: str, own: tuple[str, ...]) -> None:
    @drill_group.command(kind, cls=_WithLocustfile, help=question)
    @click.argument("url", required=False)
    @_options(*own, "yes", *_LOAD, *_REPORTS)
    @_config_option
    def drill_command(file: Path | None, **flags: Any) -> None:
        settings = _settings(flags, file, discover=not flags["url"])
        unnamed = [flag for flag in ("json", "html") if not getattr(settings, flag)]
        files: dict[str, Any] = {flag: Path(f"drill-{kind}.{flag}") for flag in unnamed}
        settings = dataclasses.replace(settings, **files)
        refuse_unwritable(settings)
        outcome = run_drill(kind, settings, _progress(settings))
        if outcome.has_reason(*verdict.CUT_SHORT):
            settings = spare_finished(settings, unnamed)
        Progress().say(f"the reports are {settings.html} and {settings.json}")
        _finish(outcome, settings)


for _kind, (_question, _own) in _DRILLS.items():
    _add_drill(_kind, _question, _own)


@main.command("report")
@click.argument("saved", metavar="RESULT.json", type=Path)
@_options("html", "markdown", "junit", "values")
def report_command(saved: Path, **flags: Any) -> None:
    """Draw the reports of a saved result again."""
    settings, earlier = _settings(flags), result.read(saved)
    if settings.values and not earlier.sizing:
        raise CannotRun(f"{saved} holds no sizing for --values; run `headroom find --target R`")
    refuse_unwritable(settings)
    publish(earlier, settings)


@main.command("worker", cls=_WithLocustfile)
@click.argument("master", metavar="HOST:PORT")
@_options("locustfile", "processes")
def worker_command(master: str, **flags: Any) -> None:
    """Send load for a check or find that has --listen."""
    address, settings = config.parse("listen", master, "the master"), _settings(flags)
    if not settings.processes:
        raise CannotRun("--processes 0 sends nothing; it is for the master, so drop it here")
    Progress().say(f"working for the master at {master}")
    generator.work_for(address, settings)
    sys.exit(_INTERRUPTED if interrupt.requested.is_set() else 0)


def _settings(
    flags: dict[str, Any], file: Path | None = None, discover: bool = False, **defaults: str
) -> Settings:
    file = file or (config.discover() if discover else None)
    if file:
        Progress().say(f"reading {file}")
    given = {k.replace("_", "-"): v for k, v in flags.items() if v not in (None, (), False)}
    arguments = click.get_current_context().meta.get("arguments", ())
    return dataclasses.replace(config.load(given, file, defaults), arguments=arguments)


def _run(command: Callable[[Settings, Progress], Result], settings: Settings) -> NoReturn:
    file = settings.baseline
    baseline = _baseline(file, settings, command.__name__) if file else None
    refuse_unwritable(settings)
    outcome = command(settings, _progress(settings))
    if baseline and not outcome.has_reason(*verdict.CUT_SHORT):
        verdict.conclude(outcome, list(baselines.compare(outcome, baseline, settings.tolerance)))
    _finish(outcome, settings)


def _progress(settings: Settings) -> Progress:
    progress = Progress()
    if settings.workers and settings.listen:
        host, port = settings.listen
        progress.say(f"waiting at {host}:{port} for {settings.workers} of `headroom worker`")
    return progress


def _finish(outcome: Result, settings: Settings) -> NoReturn:
    publish(outcome, settings)
    if outcome.has_reason("listener_raised"):
        sys.exit(_COULD_NOT_RUN)
    sys.exit(_INTERRUPTED if outcome.has_reason("interrupted") else _EXIT_STATUS[outcome.verdict])


def _baseline(file: Path, settings: Settings, command: str) -> Result:
    """Read before the run, so that a useless baseline costs no time."""
    baseline = result.read(file)
    if baseline.command != command:
        raise CannotRun(f"{file} comes from `{baseline.command}`; give a baseline of `{command}`")
    if not baseline.successes or baseline.has_reason(*verdict.CUT_SHORT):
        raise CannotRun(f"{file} is of a run that was cut short or had no success; record another")
    if command == "check" and settings.rate and baseline.offered_rate != settings.rate:
        raise CannotRun(
            f"{file} was measured at {show_rate(baseline.offered_rate or 0)}, not "
            f"{show_rate(settings.rate)}; latencies compare only at the same --rate"
        )
    # An older result has its routes' queries unmasked. Those that are now one cannot be compared.
    for route in baseline.routes:
        if MASK not in route.name:
            route.name = route_name(route.name, settings.routes)
    names = Counter(route.name for route in baseline.routes)
    baseline.routes = [route for route in baseline.routes if names[route.name] == 1]
    return baseline
