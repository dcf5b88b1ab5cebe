"""`headroom check`: one run at one rate, and its verdict."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version

from headroom import fleet, machine, verdict
from headroom.errors import CannotRun
from headroom.fleet import Fleet, Measurement, Watcher
from headroom.progress import Progress
from headroom.result import Result
from headroom.settings import Settings
from headroom.tally import Ledger
from headroom.units import show_rate


def check(settings: Settings, progress: Progress) -> Result:
    rate = required_rate(settings)
    with fleet.start(settings, progress) as workers:
        return measure(workers, settings, rate, progress, show_rate(rate))


def required_rate(settings: Settings) -> float:
    if settings.rate is None:
        raise CannotRun("no rate was given; add --rate 500, or `rate = 500` in capacity.toml")
    if settings.rate * settings.duration < 1:
        raise CannotRun(
            f"{show_rate(settings.rate)} for {settings.duration:g} s is less than one request; "
            "raise --rate or --duration"
        )
    return settings.rate


def measure(
    workers: Fleet,
    settings: Settings,
    rate: float,
    progress: Progress,
    label: str,
    also: Watcher | None = None,
) -> Result:
    started_at = timestamp()
    with progress.run(label, settings.warmup, settings.duration) as show:

        def watch(elapsed: float, ledger: Ledger) -> None:
            show(elapsed, ledger)
            if also:
                also(elapsed, ledger)

        run = workers.run(rate, settings.warmup, settings.duration, watch)
    result = unjudged(run, settings, rate, started_at)
    result.warnings += verdict.few_samples(result)
    if cut := run.cut_short:
        verdict.conclude(result, [verdict.cut_short(cut.code, cut.message)])
    else:
        verdict.conclude(result, verdict.judge(result))
    return result


def unjudged(run: Measurement, settings: Settings, rate: float, started_at: str) -> Result:
    ledger = run.ledger
    return Result(
        command="check",
        url=run.url,
        started_at=started_at,
        duration_s=round(run.duration, 3),
        limits=settings.limits,
        offered_rate=rate,
        achieved_rate=ledger.achieved_rate(run.duration),
        routes=ledger.routes(),
        errors=ledger.errors(),
        timeline=ledger.timeline(),
        distribution=ledger.distribution(),
        generator=ledger.generator(),
        conditions=_conditions(settings),
        warnings=list(ledger.notes),
        **ledger.total.figures(),
    )


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def common_conditions(settings: Settings) -> dict[str, str]:
    return {
        "timeout": f"{settings.timeout:g} s",
        "headers": ", ".join(settings.headers) or "none",
        "certificates": "not verified" if settings.insecure else "verified",
        "machine": f"{platform.system()} {platform.machine()}, {len(machine.usable_cpus())} CPUs",
        "headroom": version("headroom-loadtest"),
    }


def _conditions(settings: Settings) -> dict[str, str]:
    poisson = settings.arrivals == "poisson"
    return {
        "traffic": settings.locustfile.name if settings.locustfile else "plain GET",
        "arrivals": f"Poisson, seed {settings.seed}" if poisson else "even",
        "warm-up": f"{settings.warmup:g} s",
        **common_conditions(settings),
        **(
            {"machine": f"{settings.in_cluster} pods in the cluster"} if settings.in_cluster else {}
        ),
        "engine": f"Locust {version('locust')}, Python {platform.python_version()}",
    }
