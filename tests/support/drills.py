"""Run `headroom` against a real cluster or compose project."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.projects import ENVIRON, ROOT

HEADROOM = str(Path(sys.executable).with_name("headroom"))
# Limits that a busy machine cannot break, and phases just long enough to have requests.
QUICK = ["--duration=2s", "--warmup=0", "--p99=2s", "--timeout=5s", "--patience=2m"]
# One worker starts sooner than three, and a quick probe notices sooner.
LEAN = {
    "maxSurge": "100%",
    "startupProbe": {"periodSeconds": 1, "failureThreshold": 120},
    "readinessProbe": {"periodSeconds": 1, "failureThreshold": 10},
}


@dataclass
class Outcome:
    status: int
    output: str
    result: dict | None

    @property
    def reasons(self):
        return [reason["code"] for reason in self.result["reasons"]]

    @property
    def warnings(self):
        return {warning["code"] for warning in self.result["warnings"]}

    @property
    def drill(self):
        return self.result["drill"]

    @property
    def phases(self):
        return {phase["name"]: phase for phase in self.drill["phases"]}


class Command:
    """Started at once. It writes result.json in the folder."""

    def __init__(self, folder, *command, stdin=subprocess.DEVNULL, **environ):
        self._saved, self._seen = folder / "result.json", ""
        self._saved.unlink(missing_ok=True)
        self.process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=ENVIRON | {"PYTHONDONTWRITEBYTECODE": ""} | environ,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def until(self, text):
        while text not in self._seen:
            line = self.process.stdout.readline()
            assert line, f"it ended before it said {text!r}:\n{self._seen}"
            self._seen += line
        return self

    def finish(self):
        with self.process:
            output = self._seen + self.process.stdout.read()
        print(output)
        result = json.loads(self._saved.read_text()) if self._saved.exists() else None
        return Outcome(self.process.returncode, output, result)


def make_drill(project, *variables, flags, **environ):
    """`make drill`, with this repository's copy of the tool in place of an install."""
    make = ["make", "drill", "--old-file=install-loadtest", f"HEADROOM={HEADROOM}", *variables]
    arguments = " ".join([*QUICK, "--yes", "--json=result.json", *flags])
    return Command(project, *make, f"ARGS={arguments}", **environ).finish()


def deploy(release, app=None, env=None, **values):
    """`app` names a module of drill_apps, to serve in place of the project's own."""
    env = {"WEB_CONCURRENCY": "1", "DRAIN_DELAY": "2s", **(env or {})}
    if app:
        source = (ROOT / f"tests/cluster/drill_apps/{app}.py").read_text()
        release.namespace.apply("ConfigMap", "app", data={f"{app}.py": source})
        env |= {"PYTHONPATH": "/extra", "APP_MODULE": f"{app}:app"}
        values["volumes"] = [{"name": "app", "configMap": {"name": "app"}}]
        values["volumeMounts"] = [{"name": "app", "mountPath": "/extra"}]
    release.deploy(env=env, **LEAN, **values)
    return release
