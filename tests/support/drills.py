"""Run `headroom` against a real cluster or compose project."""

import subprocess

from tests.support.load_tool import HEADROOM, Outcome
from tests.support.projects import ENVIRON, ROOT

# Limits that a busy machine cannot break, and phases just long enough to have requests.
QUICK = ["--duration=2s", "--warmup=0", "--p99=2s", "--timeout=5s", "--patience=2m"]
# One worker starts sooner than three, and a quick probe notices sooner.
LEAN = {
    "maxSurge": "100%",
    "startupProbe": {"periodSeconds": 1, "failureThreshold": 120},
    "readinessProbe": {"periodSeconds": 1, "failureThreshold": 10},
}


class Command:
    """Started at once. It writes result.json in the folder, and both its streams go to `out`."""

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
        return Outcome(self.process.returncode, self._saved, output)


def make_drill(project, *variables, flags, **environ):
    """`make drill`, with this repository's copy of the tool in place of an install."""
    make = ["make", "drill", "--old-file=install-loadtest", f"HEADROOM={HEADROOM}", *variables]
    arguments = " ".join([*QUICK, "--yes", "--json=result.json", *flags])
    return Command(project, *make, f"ARGS={arguments}", **environ).finish()


def deploy(release, app=None, env=None, arguments=(), **values):
    """`app` names a module of drill_apps, to serve in place of the project's own."""
    env = {"WEB_CONCURRENCY": "1", "DRAIN_DELAY": "2s", **(env or {})}
    if app:
        source = (ROOT / f"tests/cluster/drill_apps/{app}.py").read_text()
        release.namespace.apply("ConfigMap", "app", data={f"{app}.py": source})
        env |= {"PYTHONPATH": "/extra", "APP_MODULE": f"{app}:app"}
        values["volumes"] = [{"name": "app", "configMap": {"name": "app"}}]
        values["volumeMounts"] = [{"name": "app", "mountPath": "/extra"}]
    release.deploy(*arguments, env=env, **LEAN, **values)
    return release
