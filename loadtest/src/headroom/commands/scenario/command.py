"""Gather the inputs, write the locustfile, and say what it does and does not cover."""

import os
import shlex
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

import click

from headroom.commands.scenario import files, summary
from headroom.commands.scenario.api.client import REFUSED, Client
from headroom.commands.scenario.api.description import Operation
from headroom.commands.scenario.code import script
from headroom.commands.scenario.code.runner import TaskRunner
from headroom.commands.scenario.inputs import Inputs
from headroom.commands.scenario.login import advice
from headroom.commands.scenario.login.search import Search
from headroom.commands.scenario.plan import Coverage, Plan
from headroom.commands.scenario.tasks import Tasks
from headroom.commands.scenario.traffic.journey import Journey, JourneyMaker
from headroom.commands.scenario.traffic.steps import is_login
from headroom.commands.scenario.traffic.tally import Traffic
from headroom.errors import CannotRun
from headroom.helpers.sessions import Account
from headroom.options import config
from headroom.options.settings import Settings
from headroom.report.progress import Progress


def write_scenario(
    settings: Settings,
    openapi: str | None,
    places: Sequence[str],
    user: str | None,
    writes: bool,
    output: Path | None,
) -> None:
    client, toml = Client(settings), config.discover()
    in_use = config.load({}, toml).locustfile if toml else None
    output, given = files.free_place(output, in_use, toml), _account(user)

    def say(lines: Iterable[str]) -> None:
        for line in lines:
            click.echo(client.redact(line, limit=300))

    with ExitStack() as cleanup:
        inputs = Inputs(client, places, cleanup)
        runner = TaskRunner(client, api := inputs.api(openapi))
        recordings = inputs.recordings(api)
        search = Search(runner, given, writes, output.with_name(advice.OWN_FILE))
        search.log_in()
        if not any(is_login(step) for each in recordings for step in each.steps):
            advice.refuse_wrong_password(search)
        traffic = inputs.traffic(api)

    seen = [each for each in api.operations if not traffic or traffic.counts[each]]
    seen = seen if traffic or not recordings else []
    wanted = [each for each in seen if writes or each.is_get or _logs_in(runner, each)]
    tasks = Tasks(runner, writes)
    # Reads come first, as they should find the data that was there.
    for each in Progress().counting(
        "trying operations", sorted(wanted, key=lambda o: not o.is_get)
    ):
        tasks.attempt(each, traffic.kept(each) if traffic else [])
    journeys = [JourneyMaker(runner, each, given, writes).journey() for each in recordings]
    plan = Plan(tasks, journeys, traffic)
    failed = [(str(operation), refusal) for operation, refusal in tasks.failed.items()]
    failed += [each for journey in journeys for each in journey.failed]
    refusals = [refusal for _, refusal in failed]
    if not plan.sent and (cause := summary.common_cause(refusals)):
        raise CannotRun(f"no request works, so no file was written: {cause}")
    refused = sum(each.status in REFUSED for each in refusals)
    about_login, needs_own = advice.after(search, refused, works=bool(plan.sent))
    if runner.login and not (tasks.working or any(each.uses_the_pool for each in journeys)):
        about_login = []  # each journey has a login of its own

    kept = _write(plan, tasks, journeys, output, needs_own) if plan.sent else None
    if plan.operations:
        count = len(api.described.intersection(plan.operations))
        counts = f"{count:,} of the API's {len(api.described):,} operations"
        say([f"Wrote {output}, with {counts}:", *summary.operations(plan, traffic)])
    elif plan.sent:
        say([f"Wrote {output}."])
    for journey, recording in zip(journeys, recordings, strict=True):
        say(summary.journey(journey, recording))
    say(summary.failures(failed))
    if len(seen) > len(wanted):
        say([f"Left out, as they need --writes: {len(seen) - len(wanted):,}"])
    if unseen := api.described.difference(seen) if traffic else ():
        say([f"Left out, as they are not in the traffic: {len(unseen):,}"])
    say(summary.left_out("Lines left out of the traffic", traffic.left_out) if traffic else [])
    say([*tasks.notes, *about_login])
    if not plan.sent:
        raise CannotRun("no operation could be made a task, so no file was written")
    say(summary.values(kept, tasks.samples) if kept else [])
    say([f"It covers {plan.coverage()}.", *(summary.of_traffic(plan, traffic) if traffic else ())])
    is_default = bool(in_use and in_use.resolve() == output.resolve())
    say(_next(plan.coverage(), client, None if is_default else output, traffic, bool(user)))


def _account(user: str | None) -> Account | None:
    try:
        return Account.given(user) if user else None
    except RuntimeError as error:
        raise CannotRun(f"--login: {error}") from None


def _logs_in(runner: TaskRunner, operation: Operation) -> bool:
    return bool(runner.login and operation is runner.login.logging_in)


def _write(
    plan: Plan, tasks: Tasks, journeys: list[Journey], output: Path, needs_own: bool
) -> Path | None:
    """Returns the file of the traffic's values, if there are any."""
    notes = ["# Every verdict repeats this. Keep it true when you change the tasks."]
    notes.append(f"COVERS = {str(plan.coverage())!r}\n")
    if needs_own:
        notes.append(f"# TODO: it does not log in. Fill in {advice.OWN_FILE}, and write it anew.\n")
    values = tasks.samples | {each.name: [each.typed] for each in journeys if each.typed}
    kept = files.write_values(values, output) if values else None
    if kept:
        name = kept.relative_to(output.parent).as_posix()
        notes.append("# These come from real traffic, so git ignores them.")
        notes.append(f"values = Samples(__file__, {name!r})")
    files.write_code(script.render(plan.tasks(), tasks.runner.login, notes, tasks.writes), output)
    return kept


def _next(
    coverage: Coverage, client: Client, file: Path | None, traffic: Traffic | None, has_user: bool
) -> list[str]:
    if not coverage.is_enough:
        return [
            "Next: make more of it work. A capacity that is found with less than half misleads."
        ]
    flags = f" -f {shlex.quote(str(file))}" if file else ""
    flags += " -H ..." if client.settings.header else ""
    command = f"headroom find {client.url}{flags}"
    if "HEADROOM_DESCRIBE" in os.environ:
        command = f'make find ARGS="{flags.strip()}"' if flags else "make find"
    guess = [] if traffic else ["A capacity holds only for its mix: pass a log to --traffic."]
    password = ", with HEADROOM_PASSWORD set" if has_user else ""
    return [*guess, f"Next: read it, and run `{command}`{password}."]
