"""Runs a drill safely: it says what it will do, asks, and puts things back whatever happens."""

import contextlib
import dataclasses
import shlex
import signal
import sys
from collections.abc import Callable, Iterator

import click

from headroom.analysis.drills import replicas
from headroom.analysis.fleet.replica import Chart, Pod
from headroom.commands.check import required_rate
from headroom.commands.drill import address
from headroom.commands.drill.kinds import autoscale, scale
from headroom.commands.drill.kinds.kill import Kill
from headroom.commands.drill.kinds.rollout import Rollout
from headroom.commands.drill.phased import PhasedDrill
from headroom.commands.drill.state import DrillState
from headroom.commands.find import refuse_values_without_target
from headroom.errors import CannotRun
from headroom.load import generator, load_pods
from headroom.options import interrupt
from headroom.options.settings import Settings
from headroom.options.units import show_rate
from headroom.report.progress import Progress
from headroom.result import Note, Result
from headroom.targets.compose import Compose
from headroom.targets.kubernetes.deployment import Deployment
from headroom.targets.services import DeployedService
from headroom.targets.target import Target
from headroom.wire.urls import masked_url

_DRILLS: dict[str, Callable[[DrillState], PhasedDrill | scale.Scale]] = {
    "scale": scale.Scale,
    "rollout": Rollout,
    "kill": Kill,
    "autoscale": autoscale.Autoscale,
}
_NO_CPU = "the nodes' CPU could not be read, so a full node would look like a slow service"


def run_drill(kind: str, settings: Settings, progress: Progress) -> Result:
    target = _open(kind, settings)
    if not settings.address:
        settings = dataclasses.replace(settings, base_url=target.url())
    count = _first_count(kind, settings, target)
    plan = _plan(kind, settings, target, count)
    service = DeployedService(target)
    warnings = list(_too_many_connections(kind, settings, count, service.pod))
    for line in (*plan, *(f"warning: {warning.message}" for warning in warnings)):
        progress.say(line)
    _ask(settings)

    started_at = generator.timestamp()
    with generator.start(settings, progress) as load:
        drill = DrillState(kind, target, load, settings)
        with contextlib.ExitStack() as afterwards:
            afterwards.callback(_put_replicas_back, drill)
            afterwards.callback(_put_image_back, drill)
            afterwards.callback(drill.nodes.close)
            drill.scale_to(count)
            warnings += address.refuse_stray_load(drill)
            result = _DRILLS[kind](drill).run()
        load.end(result)
    if drill.nodes.busiest() is None and not result.has_reason("interrupted"):
        warnings.append(Note("node_cpu_unknown", _NO_CPU))
    result.command, result.started_at, result.drill = "drill", started_at, drill.record
    result.warnings += warnings
    result.conditions = {"target": target.name, **result.conditions}
    service.describe(result)
    return result


def _open(kind: str, settings: Settings) -> Target:
    if settings.compose:
        if kind not in ("scale", "kill"):
            raise CannotRun(
                f"{kind} needs a cluster, not compose; use --context, or try scale or kill"
            )
        if settings.deployment or settings.in_cluster:
            raise CannotRun("--compose goes with neither --deployment nor --in-cluster; drop one")
        return Compose(settings.compose, settings.service, settings.context)
    if not settings.context and kind in ("scale", "kill"):
        raise CannotRun("name what to drill: --context NAME --deployment NAME, or --compose FILE")
    return Deployment(settings)


def _first_count(kind: str, settings: Settings, target: Target) -> int:
    if kind == "scale":
        return settings.replicas[0]
    count = (kind != "autoscale" and settings.start_replicas) or target.count
    least = 2 if kind == "kill" else 1
    if count < least:
        fix = "scale it up" if kind == "autoscale" else f"add --start-replicas {least}"
        raise CannotRun(f"with {replicas(count)} this drill would only show an outage; {fix}")
    return count


def _plan(kind: str, settings: Settings, target: Target, count: int) -> list[str]:
    """Also refuses all that can be refused before anything is changed."""
    generator.validate(settings)
    url = masked_url(settings.address or "")
    scales = kind == "scale" or count != target.count
    target.refuse_unless_able(scales, restart=kind == "rollout", kill=kind == "kill")
    steps = []
    if settings.in_cluster:
        load_pods.refuse_unless_able(settings)
        steps.append(f"run the load in pods of its own: {load_pods.count(settings)}")
    if kind == "scale":
        refuse_values_without_target(settings)
        if settings.verify and not settings.target:
            raise CannotRun(
                "--verify checks the count for a target; add --target, like --target 3000"
            )
        counts = ", ".join(map(str, settings.replicas))
        steps.append(f"scale it to {counts} replicas, and each time OVERLOAD {url}")
        if settings.verify:
            steps.append(
                f"scale it to the count for the target, at most {scale.most_replicas(settings)}"
            )
    elif kind == "autoscale":
        assert isinstance(target, Deployment)
        rates = map(show_rate, (autoscale.start_rate(settings), required_rate(settings)))
        steps.append(f"send {' and then '.join(rates)} to {url}")
        most = autoscale.most_replicas(target)
        steps.append(f"leave its autoscaler to go up to {replicas(most)}, and to come down again")
    else:
        if scales:
            steps.append(f"scale it to {replicas(count)}")
        steps.append(f"send {show_rate(required_rate(settings))} to {url}")
        steps += _replacing(settings, target) if kind == "rollout" else ["KILL one replica"]
    if settings.locustfile:
        steps.append(f"leave whatever {settings.locustfile.name} writes in the service's database")
    if scales:
        by_hand = shlex.join(target.scale_command(target.count))
        steps.append(f"scale it back to {target.count}; if this command is killed, run: {by_hand}")
    title = f"The {kind} drill acts on {target.name}, which has {replicas(target.count)}. It will:"
    return [title, *(f"  - {step}" for step in steps)]


def _replacing(settings: Settings, target: Target) -> list[str]:
    assert isinstance(target, Deployment)
    if settings.new_image in (None, target.image):
        return ["RESTART every replica"]
    by_hand = shlex.join(target.image_command(target.image))
    return [
        f"REPLACE every replica with {settings.new_image}, and run no migration",
        f"go back to {target.image}; if this command is killed, run: {by_hand}",
    ]


def _too_many_connections(kind: str, settings: Settings, count: int, pod: Pod) -> Iterator[Note]:
    limit = pod.chart.connection_limit or Chart.connection_limit
    limit = max(limit - pod.chart.other_connections, 0)
    most = scale.most_replicas(settings) if kind == "scale" else count
    if pod.connections and most * pod.connections > limit:
        yield Note(
            "connection_budget",
            f"this drill may run {replicas(most)}, which may open {most * pod.connections} "
            f"database connections, and the database is taken to allow {limit}; with more than "
            f"{replicas(limit // pod.connections)} it may refuse some, to its other clients too",
        )


def _ask(settings: Settings) -> None:
    interrupt.pause(0)
    if settings.yes:
        return
    if not sys.stdin or not sys.stdin.isatty():
        raise CannotRun("there is no terminal to ask on, so nothing was done; add --yes to go on")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        agreed = click.confirm("Go on?", err=True)
    except click.Abort:
        interrupt.requested.set()
        agreed = False
    interrupt.catch()
    if not agreed:
        raise CannotRun("nothing was done")


def _put_replicas_back(drill: DrillState) -> None:
    target = drill.target
    try:
        if drill.rescaled:
            target.restore()
            drill.progress.say(_after_restoring(target))
        elif drill.killed:
            target.revive(drill.killed)
    except CannotRun as error:
        by_hand = shlex.join(target.scale_command(target.count))
        raise CannotRun(f"{error}; the replicas were NOT put back, so run: {by_hand}") from None


def _put_image_back(drill: DrillState) -> None:
    target = drill.target
    if drill.changed_image and isinstance(target, Deployment):
        try:
            target.restore_image()
        except CannotRun as error:
            by_hand = shlex.join(target.image_command(target.image))
            raise CannotRun(f"{error}; the image was NOT put back, so run: {by_hand}") from None
        drill.progress.say(f"set the image back to {target.image}; that rollout has begun")


def _after_restoring(target: Target) -> str:
    """It does not wait, since whoever pressed Ctrl-C wants their terminal back."""
    said = f"set the count back to {replicas(target.count)}"
    with contextlib.suppress(CannotRun):
        ready = sum(replica.ready for replica in target.replicas())
        if ready < target.count:
            return f"{said}; {ready} of {target.count} ready so far"
        return f"scaled back to {replicas(target.count)}"
    return said
