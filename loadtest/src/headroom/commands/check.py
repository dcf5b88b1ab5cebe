"""`headroom check`: one run at one rate, and its verdict."""

import ast
import itertools
import platform
from contextlib import suppress
from functools import partial
from importlib.metadata import version

from headroom.analysis import unmeasured, verdict
from headroom.analysis.capacity import overload
from headroom.analysis.database import rows
from headroom.analysis.diagnosis.explain import explain
from headroom.analysis.diagnosis.rules import growth
from headroom.commands.database import diagnose
from headroom.errors import CannotRun
from headroom.load import generator, machine
from headroom.load.generator import LoadGenerator, Measurement
from headroom.options.settings import Settings
from headroom.options.units import show_rate
from headroom.report.progress import Progress
from headroom.result import Check, Result
from headroom.targets import services
from headroom.targets.database import inspector
from headroom.targets.database.meter import Meter

_SHORT_JOURNEY = 1.0  # seconds


def check(settings: Settings, progress: Progress) -> Result:
    rate = required_rate(settings)
    service = services.identify(settings)
    (database,) = inspector.described(1)
    meter = Meter(database.pid, settings.warmup)
    with generator.start(settings, progress, rate) as load:
        load.profiles.follow(service.exec_commands())
        with load.watched_by(meter):
            result = _steadily(load, settings, rate)
        again = partial(measure, load, settings, rate, f"with the index: {show_rate(rate)}")
        diagnose(result, database, meter.use, load, again)
        result = load.end(result)
    rows.add(result, database)
    service.describe(result)
    return result


def required_rate(settings: Settings) -> float:
    if settings.rate is None:
        raise CannotRun("no rate was given; add --rate 500, or `rate = 500` in capacity.toml")
    if settings.rate * settings.duration < 1:
        raise CannotRun(
            f"{show_rate(settings.rate)} for {settings.duration:g} s is less than one request; "
            "raise --rate or --duration"
        )
    return settings.rate


def _steadily(load: LoadGenerator, settings: Settings, rate: float) -> Result:
    """With no warm-up it sends nothing first, unless the run shows that it should have."""
    label = show_rate(rate)
    if not settings.warmup:
        run = send(load, settings, rate, label)
        result = _with_its_gaps(judged(run, load, settings), run)
        is_long = run.ledger.journeys().longest > max(settings.duration / 10, _SHORT_JOURNEY)
        lacks_tries = result.has_reason("task_not_run", "failed_its_only_try", "unsteady_mix")
        is_over = result.verdict == "fail" or run.cut_short or not settings.locustfile
        if is_over or not (is_long or lacks_tries):
            return result
        load.progress.say("that run did not have the locustfile's mix, so it is done again")
    return measure(load, settings, rate, label)


def measure(
    load: LoadGenerator, settings: Settings, rate: float, label: str, is_step: bool = False
) -> Result:
    run = send(load, settings, rate, label, ramps=True)
    return _with_its_gaps(judged(run, load, settings, is_step), run)


def probe(load: LoadGenerator, settings: Settings, rate: float, label: str) -> Result:
    """Only to see how the service is, so the mix need not be steady."""
    return judged(send(load, settings, rate, label), load, settings)


def send(
    load: LoadGenerator, settings: Settings, rate: float, label: str, ramps: bool = False
) -> Measurement:
    load.profiles.await_lines()
    warmup, duration = settings.warmup, settings.duration
    with load.progress.run(label, warmup, duration) as show, load.watched_by(show):
        return load.run(rate, warmup, duration, ramps=ramps)


def judged(
    run: Measurement, load: LoadGenerator, settings: Settings, is_step: bool = False
) -> Result:
    result = unjudged(run, settings)
    result.warnings += load.profiles.stop_recording()
    result.warnings += verdict.few_samples(result)
    checks = [run.cut_short] if run.cut_short else []
    if not run.cut_short or (run.cut_short.code == "stopped" and result.requests):
        checks += [*verdict.judge(result), *growth.checks(run.profile, run.duration)]
    if run.ledger.exit_code:
        checks.append(verdict.exit_code(run.ledger.exit_code))
    verdict.conclude(result, checks)
    if is_step and result.verdict == "pass":
        verdict.conclude(result, overload.queue_growth(result))
    explain(result, run.profile, run.ledger.paths)
    return result


def _with_its_gaps(result: Result, run: Measurement) -> Result:
    if result.verdict == "pass":
        verdict.conclude(result, [*gaps(run, result), *unmeasured.of_mix(run.ledger, run.duration)])
    return result


def gaps(run: Measurement, result: Result) -> list[Check]:
    sees_inside = run.profile.counts_piles
    return [
        *unmeasured.of_tasks(run.ledger),
        *unmeasured.of_replies(result, run.ledger, sees_inside),
    ]


def unjudged(run: Measurement, settings: Settings) -> Result:
    ledger = run.ledger
    return Result(
        command="check",
        url=run.url,
        started_at=run.started_at,
        duration_s=round(run.duration, 3),
        limits=settings.limits,
        offered_rate=run.rate,
        achieved_rate=ledger.achieved_rate(run.duration),
        routes=ledger.routes(),
        errors=ledger.errors(),
        timeline=ledger.timeline(),
        distribution=ledger.distribution(),
        generator=ledger.generator(),
        conditions=_conditions(settings),
        warnings=list(ledger.notes),
        unjudged=ledger.unjudged(),
        **ledger.total.figures(),
    )


def common_conditions(settings: Settings) -> dict[str, str]:
    return {
        "timeout": f"{settings.timeout:g} s",
        "headers": ", ".join(settings.headers) or "none",
        "certificates": "not verified" if settings.insecure else "verified",
        "machine": f"{platform.system()} {platform.machine()}, {len(machine.usable_cpus())} CPUs",
        "headroom": version("headroom-loadtest"),
    }


def coverage(settings: Settings) -> dict[str, str]:
    """What the locustfile says of itself, as one from `headroom scenario` does."""
    with suppress(OSError, SyntaxError, ValueError):  # the run has said so
        for node in ast.parse(settings.locustfile.read_bytes()).body if settings.locustfile else ():
            match node:
                case ast.Assign([ast.Name("COVERS")], ast.Constant(str(text))):
                    is_narrowed = settings.tags or settings.exclude_tags
                    return {"covers": f"part of {text}" if is_narrowed else text}
    return {}


def _conditions(settings: Settings) -> dict[str, str]:
    chosen = {"tags": settings.tags, "excluded tags": settings.exclude_tags}
    in_pods = {"machine": f"{settings.in_cluster} pods in the cluster"}
    poisson = settings.arrivals == "poisson"
    return {
        "traffic": settings.locustfile.name if settings.locustfile else "plain GET",
        **{name: ", ".join(itertools.chain(*tags)) for name, tags in chosen.items() if tags},
        "arrivals": f"Poisson, seed {settings.seed}" if poisson else "even",
        "warm-up": f"{settings.warmup:g} s",
        **coverage(settings),
        **common_conditions(settings),
        **(in_pods if settings.in_cluster else {}),
        "engine": f"Locust {version('locust')}, Python {platform.python_version()}",
    }
