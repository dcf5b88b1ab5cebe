"""Keep the run folder from cleaners of temporary files, and notice when one strikes anyway."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from time import monotonic

from headroom_runtime.rundir import GENERATIONS, RunDir
from headroom_runtime.telemetry.freezes import Freezes

TOUCH_EVERY = 600
# A gunicorn master that restarts makes its socket anew.
LONGEST_WITHOUT_SHARED_SOCKET = 10


class RunDirGuard:
    def __init__(self, run: RunDir) -> None:
        """Make it once nginx has checked its configuration, and supervisord has its own."""
        self.run = run
        names = ("plan.json", "project", "custom", "tmp-body")
        self.needed = [run.path, run.metrics, run.attempts, run.log_socket, run.log_pipe]
        self.needed += [*(run.path / name for name in names), *run.path.glob("*.conf")]
        self.needed += [run.error_pipe, run.path / "counted/custom"]
        self.needed += [run.generation(name).counts for name in GENERATIONS]
        self.touched = self.saw_shared_socket = monotonic()
        self.freezes = Freezes(every=0.5)
        # systemd-tmpfiles spares a folder that is locked, with all that is in it.
        fcntl.flock(os.open(run.path, os.O_RDONLY), fcntl.LOCK_SH)

    def damage(self, has_app: bool) -> str | None:
        """Call about every half second."""
        run, now = self.run, monotonic()
        needed = [*self.needed, run.live] if has_app else self.needed
        missing = [path for path in needed if not os.path.lexists(path)]
        shared_socket = run.generation(run.live.name).shared_socket
        self.saw_shared_socket += self.freezes.since_last_look()
        if shared_socket.exists() or not has_app:
            self.saw_shared_socket = now
        elif now - self.saw_shared_socket > LONGEST_WITHOUT_SHARED_SOCKET:
            missing.append(shared_socket)
        if missing:
            return f"{missing[0]} has been deleted; keep cleaners away from it, or change TMPDIR"
        if now - self.touched > TOUCH_EVERY:
            self.touched = now
            self._touch_all()
        return None

    def _touch_all(self) -> None:
        """Other cleaners go by age alone."""
        for folder, folders, files in os.walk(self.run.path):
            for name in (".", *folders, *files):
                with suppress(OSError):
                    os.utime(Path(folder, name), follow_symlinks=False)
