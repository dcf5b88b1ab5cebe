"""Start an adopted app, and give it the settings that its workers ask for."""

import json
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from headroom_runtime.control.adoption.packages.declared import deployment_files
from headroom_runtime.control.adoption.settings.defaults import set_default
from headroom_runtime.control.trial_service import TrialService, serve_command
from headroom_runtime.project import find_project
from headroom_runtime.worker.app.hazards import known
from headroom_runtime.worker.app.hazards.watch import WORKERS_COMPARED

# As in `os.getenv("NAME", ...)`, or a field of pydantic's settings.
VARIABLE = re.compile(r"""(?:env[\w.]*|config)\(\s*["'](\w+)["']|^[ \t]+(\w+): [^=\n]+=""", re.M)

STARTS_ONLY_ALONE = known.Hazard(
    "starts_only_alone",
    "it starts on one worker but not on two, as when it takes a port or locks a file",
    known.ONE_WORKER,
    lambda: False,
    known.NOTHING,
)
HAZARDS = {each.name: each for each in known.HAZARDS}


@dataclass(frozen=True)
class Finding:
    hazard: known.Hazard
    where: str = ""
    is_harmful: bool = True  # under the settings that it was started with

    @property
    def why(self) -> str:
        return self.hazard.describe(self.where)


class FirstStart:
    def __init__(self, source: Path, text: str) -> None:
        """`text` is the app's requirements and code."""
        self.source, self.text = source, text
        self.said: set[known.Hazard] = set()

    def set_from_source(self) -> None:
        """The app may import its driver only when a request needs it."""
        if find_project().interface == "wsgi":
            self._set(self._in_text(known.UNDER_GEVENT))

    def run(self) -> bool:
        """Whether it starts, and can work."""
        while (findings := self._start()) is not None:
            cures = {each: self._variables_that_cure(each.hazard) for each in findings}
            if self._set(each for each in findings if not cures[each]):
                continue
            self._say_what_is_left(cures)
            return not any(each.is_harmful for each in findings)
        if not _workers_given() and self._set(self._in_text(known.ON_SEVERAL_WORKERS)):
            print("That was judged from its code alone, so delete the setting if it is wrong")
        print("Once it starts, its log names any other setting that it needs")
        return False

    def _start(self) -> list[Finding] | None:
        with tempfile.TemporaryDirectory() as folder:
            first = _trial(_workers_given() or str(WORKERS_COMPARED), Path(folder, "first"))
            if (findings := _findings_of(first)) is not None:
                return findings
            if _workers_given() or _findings_of(_trial("1", Path(folder, "alone"))) is None:
                first.print_log("It is adopted, but it did not start")
                return None
            first.print_log("It did not start on two workers")
        return [Finding(STARTS_ONLY_ALONE)]

    def _in_text(self, hazards: list[known.Hazard]) -> list[Finding]:
        return [Finding(each) for each in known.in_text(hazards, self.text)]

    def _set(self, findings: Iterable[Finding]) -> bool:
        reasons, has_changed = defaultdict(list), False
        for finding in findings:
            reasons[finding.hazard.fix].append(finding)
        for (name, value), found in reasons.items():
            whys = [each.why for each in found]
            if set_default(name, value, whys):
                print(f"Set {name}={value} in pyproject.toml:", "\n  Also, ".join(whys))
                self.said.update(each.hazard for each in found)
                has_changed = True
        return has_changed

    def _say_what_is_left(self, cures: dict[Finding, str]) -> None:
        for finding, variables in cures.items():
            name, value = finding.hazard.fix
            if variables:
                print(f"Set {variables} in .env and wherever it runs. Until then, {finding.why}")
            elif finding.is_harmful:
                print(f"It cannot work until {name} is {value}, as {finding.why}")
            elif finding.hazard not in self.said:
                print(f"Keep {name}={value}, as otherwise {finding.why}")
        # One worker, or one import for all of them, leaves no second key to compare.
        is_said = known.SECRET_KEY in {*self.said, *(finding.hazard for finding in cures)}
        if not is_said and self._in_text([known.SECRET_KEY]):
            print(f"Its code seems to make a random secret key. {known.SECRET_KEY.beyond}")

    def _variables_that_cure(self, hazard: known.Hazard) -> str:
        """The app is fine if it was deployed with one, which only this start went without."""
        lines = re.findall(rf"(?im)^.*(?:{hazard.setting})(?:.*\(\n)?.*", self.text)
        read = {"".join(names).upper() for names in VARIABLE.findall("\n".join(lines))}
        given = "\n".join(x.read_text("utf-8", "replace") for x in deployment_files(self.source))
        unset = (name for name in read if not find_project().environ().get(name))
        return " and ".join(sorted(x for x in unset if re.search(rf"(?m)^[^#\n]*\b{x}\b", given)))


def _workers_given() -> str:
    return find_project().environ().get("WEB_CONCURRENCY", "")


def _trial(workers: str, log: Path) -> TrialService:
    project = find_project()
    environ = {**os.environ, "WEB_CONCURRENCY": workers, "LOG_FORMAT": "json", "LOG_LEVEL": "info"}
    service = TrialService(environ, log)
    service.start(serve_command(project, project.root / ".venv/bin"), project.root)
    return service


def _findings_of(service: TrialService) -> list[Finding] | None:
    """None if it does not start."""
    with closing(service):
        if not service.has_started():
            return None
    lines = service.log.read_text(errors="replace").splitlines()
    records = (json.loads(line) for line in lines if ',"logger":"worker",' in line[:99])
    return [
        Finding(HAZARDS[name], where, record["level"] == "warning")
        for record in records
        for name, where in record.get("hazards", {}).items()
    ]
