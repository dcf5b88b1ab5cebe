"""Read a generated project's GitHub workflow, and run its checks as a runner would."""

from contextlib import contextmanager, nullcontext

import yaml

from tests.support.projects import locked, run

APT = "sudo apt-get update && sudo apt-get install -y "


def workflow(project):
    return yaml.safe_load((project / ".github/workflows/ci.yml").read_text())


def scripts(project, job):
    return [step["run"] for step in workflow(project)["jobs"][job]["steps"] if "run" in step]


def packages(project, job):
    lines = [script for script in scripts(project, job) if script.startswith(APT)]
    return {name for line in lines for name in line.removeprefix(APT).split()}


def checks(project, job):
    return [script for script in scripts(project, job) if not script.startswith(APT)]


@contextmanager
def mypy_cache(shared_folder):
    """One for all projects: mypy goes by a file's content, and the libraries take most time."""
    with locked(shared_folder / "mypy.lock"):
        yield {"MYPY_CACHE_DIR": str(shared_folder / "mypy")}


def run_test_job(project, shared_folder, **environ):
    output = ""
    for script in checks(project, "test"):
        with mypy_cache(shared_folder) if "lint" in script else nullcontext({}) as cache:
            output += run(["bash", "-ec", script], project, **environ | cache).stdout
    assert " passed in " in output and "Success: no issues" in output
    return output


def run_capacity_job(project, limits, **environ):
    """What make did, and the job's summary. `limits` is the end of a capacity.toml."""
    start = 'format = 1\nlocustfile = "locustfile.py"\nduration = "1s"\nwarmup = "0s"\n'
    (project / "loadtest/capacity.toml").write_text(start + limits)
    summary = project.parent / "step summary"
    summary.write_text("")
    environ |= {"GITHUB_STEP_SUMMARY": str(summary), "WEB_CONCURRENCY": "1"}
    (script,) = checks(project, "capacity")
    return run(["bash", "-ec", script], project, check=False, **environ), summary.read_text()
