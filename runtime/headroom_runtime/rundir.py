"""The private folder through which the processes find each other. nginx.conf names these too."""

import dataclasses
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

from headroom_runtime.errors import ConfigError
from headroom_runtime.plan import Plan

GENERATIONS = ("blue", "green")
COUNTS_ROW_SIZE = 8200  # of each worker's row in a generation's `counts`
# A socket's path is at most 103 bytes, and this one is written into configuration files.
SHORT_AND_PLAIN = re.compile(r"/[\w./-]{1,55}", re.ASCII)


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
        self.heartbeat = path / "heartbeat"  # any worker that is well dates it
        self.replacing_lock = path / "replacing.lock"
        self.counts = path.with_suffix(".counts")  # see admission/limits.py

    def socket(self, slot: int) -> Path:
        return self.path / f"{slot}.sock"

    def own_socket(self, pid: int) -> Path:
        """A second name for a worker's socket, which shows whose it is."""
        return self.path / f"pid{pid}.sock"

    def successor_wanted(self, slot: int) -> Path:
        return self.path / f"{slot}.successor"

    def occupy(self, slot: int, pid: int) -> None:
        staged = self.path / f"pid{pid}.staged"
        staged.hardlink_to(self.own_socket(pid))
        staged.replace(self.socket(slot))

    def is_served_by(self, slot: int, pid: int) -> bool:
        try:
            return self.socket(slot).samefile(self.own_socket(pid))
        except OSError:
            return False

    def vacate(self, slot: int) -> None:
        point(self.socket(slot), self.shared_socket.name)

    def is_serving(self, slot: int) -> bool:
        return self.socket(slot).is_socket() and not self.socket(slot).is_symlink()

    def reset(self, workers: int) -> None:
        self.path.mkdir(exist_ok=True)
        self.boot_failed.unlink(missing_ok=True)
        self.boot_error.write_text("")
        self.heartbeat.touch()
        for stale in (*self.path.glob("pid*"), *self.path.glob("*.successor")):
            stale.unlink(missing_ok=True)
        for slot in range(workers):
            self.vacate(slot)


class RunDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.live = path / "live"  # links to the generation that nginx uses
        self.alive = path / "alive"  # while it exists, nginx answers health checks itself
        self.closing = path / "closing"  # while it exists, each reply ends its connection
        self.draining = path / "draining"  # /readyz is 503; it is dated when requests end
        self.shedding = path / "shedding"  # while it exists, the workers report their queues
        self.app_traces = path / "app-traces"  # while it exists, the app chooses trace ids
        self.metrics = path / "metrics"
        self.log_pipe = path / "log.fifo"
        self.log_socket = path / "log.sock"
        self.error_pipe = path / "errors.fifo"  # the replies that nginx made, and those reports
        self.event_pipe = path / "events.fifo"  # what nginx says of its processes
        self.attempts = path / "attempts"  # see worker/proxy/attempts.py
        self.askers = path / "askers"  # a socket for each client of /profile
        self.deaths = path / "deaths"  # a line for each worker that has died, with its signal

    @classmethod
    def create(cls, plan: Plan) -> "RunDir":
        parents = filter(SHORT_AND_PLAIN.fullmatch, (os.getenv("TMPDIR", ""), "/tmp", "/dev/shm"))
        parent = next((each for each in parents if os.access(each, os.W_OK)), None)
        if not parent:
            raise ConfigError(
                "TMPDIR: /tmp is not writable; name a folder with a short, plain path"
            )
        run = cls(Path(tempfile.mkdtemp(prefix="headroom-", dir=parent)))
        try:
            run.metrics.mkdir()
            (run.path / "plan.json").write_text(json.dumps(dataclasses.asdict(plan)))
            run.attempts.write_bytes(bytes(2**16 + 64 * plan.max_in_flight))
            for name in GENERATIONS:
                run.generation(name).counts.write_bytes(bytes(COUNTS_ROW_SIZE * plan.workers))
        except OSError as error:
            shutil.rmtree(run.path)
            raise ConfigError(f"TMPDIR: cannot write in {parent} ({error.strerror})") from None
        return run

    @classmethod
    def inherited(cls) -> "RunDir":
        return cls(Path(os.environ["HEADROOM_RUN_DIR"]))

    def plan(self) -> Plan:
        return Plan(**json.loads((self.path / "plan.json").read_text()))

    def generation(self, name: str) -> Generation:
        return Generation(self.path / name)
