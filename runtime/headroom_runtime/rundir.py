"""The private folder through which the processes find each other. nginx.conf names these too."""

import dataclasses
import json
import os
import re
import tempfile
from pathlib import Path

from headroom_runtime.errors import ConfigError
from headroom_runtime.plan import Plan


def point(link: Path, target: str | Path) -> None:
    """Make or replace a symbolic link in one step, so that nginx never finds it missing."""
    staged = link.with_name(f"{link.name}.{os.getpid()}")
    staged.symlink_to(target)
    staged.replace(link)


class Generation:
    """One gunicorn and its sockets. There are two, so that new code starts beside the old.

    Each worker listens on a socket of its own, which lets nginx pick the least busy one. While a
    worker is missing, its path is a link to the shared socket, which all the others serve.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.program = f"gunicorn-{path.name}"
        self.shared_socket = path / "shared.sock"
        self.boot_failed = path / "boot-failed"
        self.boot_error = path / "boot-error"

    def socket(self, slot: int) -> Path:
        return self.path / f"{slot}.sock"

    def vacate(self, slot: int) -> None:
        point(self.socket(slot), self.shared_socket.name)

    def is_serving(self, slot: int) -> bool:
        return self.socket(slot).is_socket() and not self.socket(slot).is_symlink()

    def reset(self, workers: int) -> None:
        self.path.mkdir(exist_ok=True)
        self.boot_failed.unlink(missing_ok=True)
        self.boot_error.write_text("")
        for slot in range(workers):
            self.vacate(slot)


class RunDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.live = path / "live"  # links to the generation that nginx uses
        self.closing = path / "closing"  # while it exists, each reply ends its connection
        self.draining = path / "draining"  # /readyz is 503; holds the time at which requests end
        self.metrics = path / "metrics"
        self.log_pipe = path / "log.fifo"
        self.log_socket = path / "log.sock"
        self.error_pipe = path / "errors.fifo"  # the status of each reply that nginx made itself

    @classmethod
    def create(cls, plan: Plan) -> "RunDir":
        # A socket's path is at most 103 bytes, and this one is written into configuration files.
        for parent in (os.environ.get("TMPDIR", ""), "/tmp", "/dev/shm"):
            if re.fullmatch(r"/[\w./-]{1,55}", parent, re.ASCII) and os.access(parent, os.W_OK):
                run = cls(Path(tempfile.mkdtemp(prefix="headroom-", dir=parent)))
                run.metrics.mkdir()
                (run.path / "plan.json").write_text(json.dumps(dataclasses.asdict(plan)))
                return run
        raise ConfigError("TMPDIR: /tmp is not writable; name a folder with a short, plain path")

    @classmethod
    def inherited(cls) -> "RunDir":
        return cls(Path(os.environ["HEADROOM_RUN_DIR"]))

    def plan(self) -> Plan:
        return Plan(**json.loads((self.path / "plan.json").read_text()))

    def generation(self, name: str) -> Generation:
        return Generation(self.path / name)
