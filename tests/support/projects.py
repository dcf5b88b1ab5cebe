"""Generate and install real projects."""

import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
FRAMEWORKS = ["flask", "fastapi"]
QUICK_SYNC = ["uv", "sync", "--quiet", "--no-dev", "--no-compile-bytecode"]
# A generated project must not find this repository's environment, or make's.
ENVIRON = {
    name: value
    for name, value in os.environ.items()
    if name not in ("VIRTUAL_ENV", "MAKEFLAGS", "MAKELEVEL", "PORT", "DATABASE_URL")
}


def cookiecutter(output, *flags, template=ROOT, **answers):
    command = [sys.executable, "-m", "cookiecutter", str(template), "--no-input", "-o", str(output)]
    command += [*flags, *(f"{name}={value}" for name, value in answers.items())]
    return subprocess.run(command, capture_output=True, text=True, env=ENVIRON)


def generate(output, *flags, **answers):
    """The new project's folder. Its slug is "shop" unless given."""
    answers.setdefault("project_slug", "shop")
    result = cookiecutter(output, *flags, **answers)
    assert result.returncode == 0, result.stdout + result.stderr
    return Path(output, answers["project_slug"])


def uncompiled(project):
    """Compiling every library costs more than a test, and UV_COMPILE_BYTECODE=0 cannot stop it."""
    for file in (project / "pyproject.toml", project / "loadtest/pyproject.toml"):
        text = file.read_text()
        assert "compile-bytecode = true" in text
        file.write_text(text.replace("compile-bytecode = true", "compile-bytecode = false"))
    return project


def generate_uncompiled(output, **answers):
    return uncompiled(generate(output, **answers))


def run(command, cwd, check=True, **environ):
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=ENVIRON | environ,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert not check or result.returncode == 0, result.stdout[-6000:]
    return result


def contents(folder):
    """Each file's bytes, by its relative path, leaving out git's own."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(path): (folder / path).read_bytes() for path in paths if ".git" not in path.parts}


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.test"]
    return run(["git", *identity, "-c", "commit.gpgsign=false", *arguments], folder).stdout


def commit(folder):
    """Commit all that is in the folder, and give the commit's hash."""
    for command in (["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "-m", "Test"]):
        git(folder, *command)
    return git(folder, "rev-parse", "HEAD").strip()


def copy_repository(target):
    """A git repository of the working tree as it is now, which a test may change or delete."""
    for name in git(ROOT, "ls-files", "-zco", "--exclude-standard").split("\0")[:-1]:
        if (ROOT / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name, follow_symlinks=False)
    commit(target)
    return target


@contextmanager
def locked(path):
    with Path(path).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def installed(shared_folder, framework, database="none"):
    """One installed project for each set of answers, shared by all the test processes."""
    output = shared_folder / f"{framework}-{database}"
    with locked(f"{output}.lock"):
        if not (output / "ready").exists():
            project = generate(output, "-f", framework=framework, database=database)
            run(["uv", "sync", "--quiet"], project)
            (output / "ready").touch()
    return output / "shop"


def libraries(shared_folder):
    """A folder for PYTHONPATH, with what real apps use and a new service does not."""
    folder = shared_folder / "libraries"
    with locked(f"{folder}.lock"):
        if not (folder / "ready").exists():
            names = "django psycopg2-binary python-socketio requests opentelemetry-distro"
            names += " django-environ boto3 numpy scikit-learn threadpoolctl"
            names += " flask-sock flask-socketio sse-starlette"
            install = ["uv", "pip", "install", "--python", sys.executable, "--target", folder]
            run([*install, *names.split(), "opentelemetry-instrumentation-requests"], ROOT)
            (folder / "ready").touch()
    return folder
