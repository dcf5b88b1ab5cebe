"""Give a test, or a `headroom` command such as `make find`, a `serve` of its own."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from headroom_runtime.control.placement import Placement, divide_cpus
from headroom_runtime.control.trial_service import (
    Databases,
    TrialService,
    run_load,
    serve_command,
)
from headroom_runtime.errors import ServiceError
from headroom_runtime.project import find_project
from headroom_runtime.tooling import stores
from headroom_runtime.tooling.programs import exit_on_errors

LOG = Path("capacity.log")
SERVE = Path(sys.executable).with_name("serve")
NOT_THE_APP = shutil.ignore_patterns(".*", "__pycache__", "node_modules", "venv")


@contextmanager
def serving() -> Iterator[int]:
    """The port of a `serve` for a test. It prints the end of its log afterwards.

    It runs a copy of the project that has no `.env`, so that no way of reading that finds it.
    """
    project = find_project()
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "project")
        shutil.copytree(project.root, copy, ignore=NOT_THE_APP, copy_function=_copy_or_link)
        # After the libraries, as the real src/ is, or a src/email.py would hide one of them.
        libraries = map(sysconfig.get_path, ("stdlib", "purelib"))
        path = filter(None, [os.environ.get("PYTHONPATH"), *libraries, str(copy / "src")])
        settings = {"PYTHONPATH": os.pathsep.join(path), "WEB_CONCURRENCY": "1"}
        service = TrialService(os.environ | settings, Path(folder, "log"))
        service.start(serve_command(project, SERVE.parent, "--migrate"), copy)
        try:
            if not service.has_started():
                raise ServiceError("`serve` did not start")
            yield service.port
        finally:
            service.close()
            service.print_log("The end of the log of `serve`")  # pytest shows it after a failure


def _copy_or_link(source: str, target: str) -> None:
    """Code finds `.env` from its own real path. Any other file may be large."""
    (shutil.copy if source.endswith(".py") else os.symlink)(source, target)


def main(command: list[str], cleanup: ExitStack) -> int:
    project = find_project()
    stores.protect(project, cleanup)
    service = TrialService(os.environ | stores.dotenv_guard(project.root), LOG)
    is_sized = bool(project.environ().get("APP_CPUS", "").strip())
    if not is_sized and command[1:2] == ["find"]:
        service.environ["APP_CPUS"], is_sized = "1", True
    printed = subprocess.run([SERVE, "--print-config"], env=service.environ, stdout=subprocess.PIPE)
    if printed.returncode:  # it has said why
        return 2
    config = json.loads(printed.stdout)
    placement = divide_cpus(config["app_cpus"]) if is_sized else Placement()
    databases = Databases(service.environ, placement, cleanup)
    service.environ |= databases.variables[0]

    print(f"Starting the service in production mode; its log is {LOG}", file=sys.stderr)
    with placement.for_service():
        service.start([str(SERVE)])
    described = {
        "pid": service.process.pid,
        "cpus": config["app_cpus"],
        "pinned_to": len(placement.service) or None,
        "workers": config["web_concurrency"],
        "db_connections": config.get("db_max_connections"),
        "caveat": placement.caveat,
    }
    with closing(service):
        if not service.has_started():
            service.print_log("The service did not start")
            return 2
        flags = ["--base-url", service.url, *service.flags]
        if command[1:2] == ["scenario"]:
            flags = [service.url, *service.tls_flags]
        for_load = databases.prepare() | {"HEADROOM_SERVICE": json.dumps(described)}
        return run_load(command, flags, for_load)


if __name__ == "__main__":
    with exit_on_errors(), ExitStack() as cleanup:
        sys.exit(main(sys.argv[1:], cleanup))
