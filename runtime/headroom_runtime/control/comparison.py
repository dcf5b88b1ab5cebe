"""Serve a commit beside the working tree, and run `headroom compare` on the two: `make compare`."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from headroom_runtime.config.settings import Settings
from headroom_runtime.control.placement import divide_cpus
from headroom_runtime.control.trial_service import Databases, TrialService, run_load
from headroom_runtime.errors import ConfigError
from headroom_runtime.project import find_project, with_dotenv
from headroom_runtime.tooling import stores
from headroom_runtime.tooling.programs import exit_on_errors


def _run(folder: Path, problem: str, *command: str, **environ: str) -> str:
    try:
        done = subprocess.run(
            command, cwd=folder, env=os.environ | environ, capture_output=True, text=True
        )
    except FileNotFoundError:
        raise ConfigError(f"{command[0]} is not on the PATH; install it") from None
    if done.returncode:
        raise ConfigError(f"{problem}\n{done.stderr}".strip())
    return done.stdout.removesuffix("\n")


def _find_commit(root: Path, ref: str) -> str:
    unknown = f'BASE: "{ref}" is not a commit here; name one, like BASE=main or BASE=origin/main'
    _run(root, "the project is not in a git repository", "git", "rev-parse", "--git-dir")
    verify = ("git", "rev-parse", "-q", "--verify", "--end-of-options")
    return _run(root, unknown, *verify, f"{ref}^{{commit}}")


def _install(root: Path, commit: str, scratch: Path) -> Path:
    """With an index of its own, so that git changes nothing in the checkout."""
    problem, index = f"cannot copy {commit}", {"GIT_INDEX_FILE": str(scratch / "index")}
    top = Path(_run(root, problem, "git", "rev-parse", "--show-toplevel"))
    _run(top, problem, "git", "read-tree", "--no-sparse-checkout", commit, **index)
    _run(top, problem, "git", "checkout-index", "--all", f"--prefix={scratch}/base/", **index)
    base = scratch / "base" / root.resolve().relative_to(top)
    if not (base / "pyproject.toml").exists():
        raise ConfigError(f"BASE: commit {commit[:7]} does not have this project yet")
    (base / ".env").unlink(missing_ok=True)  # if one was committed
    if (root / "uv.lock").exists() and not (base / "uv.lock").exists():
        shutil.copy(root / "uv.lock", base)  # or newer libraries would count as a change
    sync = ["uv", "sync", "--quiet", "--no-dev", "--python", sys.executable]
    _run(base, "the base cannot be installed:", *sync, UV_PROJECT_ENVIRONMENT=".venv")
    return base


def _shared_environ(root: Path) -> dict[str, str]:
    """Both sides get the working tree's `.env`, but nothing in it that leads to its database."""
    stored = stores.stored_database(root).values()
    environ = with_dotenv(root, os.environ) | stores.dotenv_guard(root)
    return {
        name: value
        for name, value in environ.items()
        if os.environ.get(name) or not any(database in value for database in stored)
    }


def _compare(ref: str, serve: list[str], command: list[str], cleanup: ExitStack) -> int:
    root = find_project().root
    if os.environ.get("BASE") == ref:  # make passes it on, and the app may have such a setting
        del os.environ["BASE"]
    stores.protect(find_project(), cleanup)
    environ = _shared_environ(root)
    placement = divide_cpus(cpus := Settings.read(environ).app_cpus or 1)
    commit = _find_commit(root, ref)
    name = f"{ref} ({commit[:7]})"
    print(f"Installing {name} in a temporary folder", file=sys.stderr)
    scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="compare-")))
    folders = {name: _install(root, commit, scratch), "the working tree": root}
    databases = Databases(environ, placement, cleanup, folders[name])
    print("Starting both in production mode", file=sys.stderr)
    services = {}
    with placement.for_service():
        for number, (side, folder) in enumerate(folders.items()):
            own = environ | databases.variables[number] | {"APP_CPUS": f"{cpus:g}"}
            service = TrialService(own, scratch / f"{number}.log")
            service.start(serve, folder)
            services[side] = service
            cleanup.callback(service.close)
    for side, service in services.items():
        if not service.has_started():
            service.print_log(f"{side} did not start")
            return 2
    flags = [service.url for service in services.values()]
    flags += [flag for service in services.values() for flag in service.flags]
    return run_load(command, flags, databases.prepare() | {"HEADROOM_BASE": name})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", required=True, help="any name that git has for a commit")
    parser.add_argument("--serve", required=True, help="the command that starts each of the two")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    with exit_on_errors(), ExitStack() as cleanup:
        return _compare(options.base, shlex.split(options.serve), options.command, cleanup)


if __name__ == "__main__":
    sys.exit(main())
