"""Start supervisord and talk to it. It restarts a dead master; we end what the master left."""

import logging
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any
from xmlrpc.client import Fault, ServerProxy

from supervisor.xmlrpc import Faults, SupervisorTransport

from headroom_runtime.errors import ServiceError
from headroom_runtime.plan import Plan
from headroom_runtime.rundir import RunDir
from headroom_runtime.serve.servers import server_files

log = logging.getLogger("serve")

MOST_RESTARTS_A_MINUTE = 5
JUST_NOW = 2  # seconds
# supervisord gets this long to answer, twice: the first may have passed in a paused container.
ANSWER_TIME, FIRST_ANSWER_TIME, RETRY_AFTER = 10, 60, 0.02
# An orphaned nginx worker keeps the port from the new master; a gunicorn one can finish its work.
ORPHAN_GRACE = {"nginx": 0.0, "gunicorn": 3.0}
# Waits for `serve` to vanish, even by SIGKILL, then stops supervisord and removes the run folder.
CLEAN_UP = """read _; kill -TERM "$1"; left=$3
while [ -e "$2/supervisord.pid" ] && [ $((left -= 1)) -gt 0 ]; do sleep 1; done; rm -rf "$2"
"""


class Supervisor:
    def __init__(
        self, run: RunDir, plan: Plan, root: Path, nginx: list[str], environ: Mapping[str, str]
    ) -> None:
        self.pids: dict[str, int] = {}
        self.crashes: dict[str, deque[float]] = {}
        self.stopping: set[str] = set()
        self.orphans: dict[int, float] = {}
        (run.path / "project").symlink_to(root)
        environ = {
            **environ,
            "HEADROOM_RUN_DIR": str(run.path),
            "HEADROOM_NGINX": shlex.join(nginx),
            "HEADROOM_PYTHON": shlex.quote(sys.executable),
            "HEADROOM_STOP_WAIT": str(plan.gunicorn_stop_time + 1),
            "PROMETHEUS_MULTIPROC_DIR": str(run.metrics),
            "PYTHONUNBUFFERED": "1",
            "WEB_CONCURRENCY": str(plan.workers),
        }
        for name in ("supervisord.conf", "gunicorn.conf.py"):
            (run.path / name).symlink_to(server_files.find(root)[f"runtime/{name}"])
        command = [sys.executable, "-m", "supervisor.supervisord", "-c", "supervisord.conf"]
        command += ["--user=root"] if os.geteuid() == 0 else []  # or it logs a critical warning
        # A session of its own keeps the terminal's Ctrl-C and SIGHUP from it.
        with run.log_pipe.open("wb") as pipe:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=pipe,
                stderr=pipe,
                cwd=run.path,
                env=environ,
                start_new_session=True,
            )
        self.longest_stop = 2 * plan.gunicorn_stop_time + 5
        arguments = [str(self.process.pid), str(run.path), str(self.longest_stop)]
        self.cleaner = subprocess.Popen(
            ["/bin/sh", "-c", CLEAN_UP, "sh", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        socket.setdefaulttimeout(ANSWER_TIME)  # its transport takes no timeout of its own
        # One connection for good, so that a drain still works once the socket's file is deleted.
        self.transport = SupervisorTransport("serve", "serve", f"unix://{run.path}/supervisor.sock")
        self.has_answered = False

    def start(self, program: str) -> None:
        self.stopping.discard(program)
        self._call("startProcess", program, False)
        self.watch()

    def stop(self, program: str) -> None:
        self.stopping.add(program)
        with suppress(Fault):  # not running
            self._call("stopProcess", program, False)

    def kill(self, program: str) -> None:
        self.stop(program)
        if program in self.pids:
            _signal_group(self.pids[program], signal.SIGKILL)

    def reload(self, program: str) -> None:
        self.send(program, "HUP")

    def send(self, program: str, signal_name: str) -> None:
        with suppress(Fault):
            self._call("signalProcess", program, signal_name)

    def watch(self) -> None:
        """Bring `pids` up to date, and deal with what has died since the last call."""
        now = time.monotonic()
        programs = self._call("getAllProcessInfo")
        before = self.pids
        self.pids = {info["name"]: info["pid"] for info in programs if info["pid"]}
        for program, pid in before.items():
            if self.pids.get(program) != pid:
                _signal_group(pid, signal.SIGTERM)
                self.orphans[pid] = now + ORPHAN_GRACE[program.partition("-")[0]]
                if program not in self.stopping:
                    self._count_crash(program, now)
        for group, deadline in list(self.orphans.items()):
            if not _signal_group(group, signal.SIGKILL if now >= deadline else 0):
                del self.orphans[group]
        for info in programs:
            if info["statename"] == "FATAL":
                raise ServiceError(f"{info['name']} cannot be started: {info['spawnerr']}")
        _reap()

    def has_just_crashed(self) -> bool:
        return any(time.monotonic() - times[-1] < JUST_NOW for times in self.crashes.values())

    def close(self) -> None:
        """End everything that is left, at once."""
        for _ in range(2):  # a program that had just died is back by the second look
            for program in list(self.pids):
                with suppress(ServiceError):
                    self.stop(program)  # or supervisord would start it again
            with suppress(ServiceError):
                self.watch()
        groups = [*self.pids.values(), *self.orphans]
        for group in groups:
            _signal_group(group, signal.SIGKILL)
        deadline = time.monotonic() + 0.5
        while any(_signal_group(group, 0) for group in groups) and time.monotonic() < deadline:
            with suppress(ServiceError):
                self.watch()  # wakes supervisord, which then reaps
            time.sleep(0.01)
        for process in (self.cleaner, self.process):
            process.kill()
            process.wait()

    def _count_crash(self, program: str, now: float) -> None:
        log.error("%s ended unexpectedly; supervisor starts it again", program)
        times = self.crashes.setdefault(program, deque(maxlen=MOST_RESTARTS_A_MINUTE + 1))
        times.append(now)
        if len(times) == times.maxlen and now - times[0] < 60:
            raise ServiceError(f"{program} ended {len(times)} times within a minute")

    def _call(self, method: str, *arguments: object) -> Any:
        proxy, waited = ServerProxy("http://localhost", self.transport), 0.0
        while self.process.poll() is None:
            try:
                answer = getattr(proxy.supervisor, method)(*arguments)
            except Fault as fault:
                if fault.faultCode != Faults.SHUTDOWN_STATE:
                    raise
                with suppress(subprocess.TimeoutExpired):  # it was signalled, and stops the rest
                    self.process.wait(self.longest_stop)
                break
            except (OSError, HTTPException) as error:  # not listening yet, or dying
                self.transport.close()
                time.sleep(RETRY_AFTER)
                waited += ANSWER_TIME if isinstance(error, TimeoutError) else RETRY_AFTER
                if waited >= (2 * ANSWER_TIME if self.has_answered else FIRST_ANSWER_TIME):
                    self.process.kill()
                    raise ServiceError(f"supervisord does not answer: {error}") from None
            else:
                self.has_answered = True
                return answer
        raise ServiceError("supervisord has ended")


def _signal_group(group: int, number: int) -> bool:
    """Signal a master's process group, which holds its workers. False if none is left."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _reap() -> None:
    """As PID 1 we inherit every orphan."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
