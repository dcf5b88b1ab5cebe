"""Give an adopted app the settings that it needs, and start it once."""

import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path

from headroom_runtime.control.trial_service import TrialService, serve_command
from headroom_runtime.project import Project, find_project
from headroom_runtime.worker.app import hazards

TABLE = "[tool.headroom.defaults]"


def set_defaults_from_source(project: Project, texts: Iterable[str]) -> None:
    """The app may not start here, or may import its driver only when a request needs it."""
    possible = hazards.possible(project.interface == "wsgi", workers=2)
    if found := hazards.in_text(possible, "\n".join(texts)):
        _set_defaults(project, dict(each.fix for each in found), hazards.harms(found))


def _set_defaults(project: Project, wanted: Mapping[str, str], why: str) -> bool:
    if not (new := {name: value for name, value in wanted.items() if name not in project.defaults}):
        return False
    pyproject = project.root / "pyproject.toml"
    text = pyproject.read_text("utf-8")
    lines = "".join(f'\n{name} = "{value}"' for name, value in new.items())
    text = text if TABLE in text else f"{text.rstrip()}\n\n{TABLE}\n"
    pyproject.write_text(text.replace(TABLE, f"{TABLE}\n# {why}.{lines}", 1), "utf-8")
    print(f"Set {' and '.join(map('='.join, new.items()))} in pyproject.toml: {why}")
    return True


def start_once() -> bool:
    """And once more, if what it loads shows that it needs another setting."""
    project = find_project()
    workers = project.environ().get("WEB_CONCURRENCY") or "2"
    environ = {**os.environ, "WEB_CONCURRENCY": workers, "LOG_FORMAT": "json", "LOG_LEVEL": "info"}
    with tempfile.TemporaryDirectory() as folder:
        service = TrialService(environ, Path(folder, "log"))
        service.start(serve_command(project, project.root / ".venv/bin"), project.root)
        with closing(service):
            if not service.has_started():
                service.print_log("It is adopted, but it did not start")
                return False
        lines = service.log.read_text(errors="replace").splitlines()
    for warning in (json.loads(line) for line in lines if ',"logger":"worker",' in line[:99]):
        why = warning["message"].rpartition(": set ")[0]
        if _set_defaults(project, warning.get("set", {}), why):
            return start_once()
    return True
