"""Run a `headroom` command against a `serve` of its own, on a free port: `make find`."""

import json
import os
import subprocess
import sys
from pathlib import Path

from headroom_runtime.control.placement import Placement, divide_cpus
from headroom_runtime.control.trial_service import TrialService, run_load
from headroom_runtime.project import find_project
from headroom_runtime.tooling import stores
from headroom_runtime.tooling.programs import exit_on_errors

LOG = Path("capacity.log")
SERVE = str(Path(sys.executable).with_name("serve"))


def main(command: list[str]) -> int:
    project = find_project()
    stores.refuse_other_stores(project.root)
    if stores.SCRATCH_DATABASE_PID not in os.environ:
        stores.announce_database(project.root, has_scratch=False)
    service = TrialService(os.environ | stores.dotenv_guard(project.root), LOG)
    is_sized = bool(project.environ().get("APP_CPUS", "").strip())
    if not is_sized and command[1:2] == ["find"]:
        service.environ["APP_CPUS"], is_sized = "1", True
    printed = subprocess.run([SERVE, "--print-config"], env=service.environ, stdout=subprocess.PIPE)
    if printed.returncode:  # it has said why
        return 2
    config = json.loads(printed.stdout)
    placement = divide_cpus(config["app_cpus"]) if is_sized else Placement()

    print(f"Starting the service in production mode; its log is {LOG}", file=sys.stderr)
    with placement.for_service():
        service.start([SERVE])
    described = {
        "pid": service.process.pid,
        "cpus": config["app_cpus"],
        "pinned_to": len(placement.service) or None,
        "workers": config["web_concurrency"],
        "db_connections": config.get("db_max_connections"),
        "caveat": placement.caveat,
    }
    try:
        if not service.has_started("The service"):
            return 2
        flags = ["--base-url", service.url, *service.flags]
        if command[1:2] == ["scenario"]:
            flags = [service.url, *service.tls_flags]
        return run_load(command, flags, {"HEADROOM_SERVICE": json.dumps(described)})
    finally:
        service.stop()


if __name__ == "__main__":
    with exit_on_errors("serve: "):
        sys.exit(main(sys.argv[1:]))
