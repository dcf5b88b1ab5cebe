"""The life of the service: start, watch, reload and drain.

Whatever takes time is a generator that yields while it waits, so that signals and crashes are
seen throughout.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import inf

from headroom_runtime.config.parsers import join_endpoint
from headroom_runtime.errors import ServiceError
from headroom_runtime.rundir import Generation, RunDir, point
from headroom_runtime.serve.monitoring.log_relay import Relay
from headroom_runtime.serve.rundir_guard import RunDirGuard
from headroom_runtime.serve.servers.nginx import Nginx
from headroom_runtime.serve.servers.supervisor import Supervisor
from headroom_runtime.serve.signals import Signals
from headroom_runtime.serve.startup.preflight import is_listening
from headroom_runtime.telemetry.freezes import Freezes

log = logging.getLogger("serve")

Steps = Iterator[None]
TICK, LOOK_EVERY = 0.05, 0.5  # while something is under way, and otherwise
# A worker ends its own start at START_TIMEOUT, and says where it was. This is for a stuck master.
START_TIMEOUT_MARGIN = 5
TIME_TO_LOG = 0.5
LONGEST_SILENCE = 1.0  # of the workers' heartbeat


class Service:
    def __init__(
        self, run: RunDir, nginx: Nginx, supervisor: Supervisor, signals: Signals, relay: Relay
    ) -> None:
        self.run, self.nginx, self.supervisor, self.signals = run, nginx, supervisor, signals
        self.settings, self.plan = nginx.settings, nginx.plan
        self.guard, self.nginx_worker_died = RunDirGuard(run), relay.nginx_worker_died
        self.live: Generation | None = None
        self.nginx_files = nginx.reloadable_files()
        self.source_changed: Callable[[], bool] | None = None
        self.reload_wanted, self.next_look = False, 0.0
        self.start_failure = ""
        self.fault: str | None = None  # cannot be healed, but requests in flight can still end

    def serve(self, source_changed: Callable[[], bool] | None) -> None:
        """With `source_changed`, for development, reload on change and outlast a broken app."""
        self.source_changed = source_changed
        try:
            self._follow(self._start(), self._watch)
            while not self._is_ending():
                if self.reload_wanted:
                    self._follow(self._reload(), self._watch)
                    continue
                # A new master that died unseen would leave its workers holding the port.
                self.signals.sleep(TICK if self.supervisor.has_just_crashed() else LOOK_EVERY)
                self._watch()
            for _ in self._drain():
                if self.signals.stop_at_once:
                    log.warning("stopping at once")
                    break
                self.supervisor.watch()
                self.signals.sleep(TICK)
        except (ServiceError, OSError):
            if self.signals.stop and self.supervisor.process.returncode == 0:
                log.warning(
                    "every process was told to stop at once, so nginx cut off the requests in "
                    "flight. To drain, send the signal to `serve` alone"
                )
                return
            # Report the cause, not one of its effects.
            self.fault = self.fault or self.guard.damage(bool(self.live))
            if not self.fault:
                raise
        if self.fault:
            raise ServiceError(self.fault)

    def _is_ending(self) -> bool:
        return self.signals.stop or bool(self.fault)

    def _follow(self, steps: Steps, watch: Callable[[], None]) -> None:
        for _ in steps:
            self.signals.sleep(TICK)
            watch()
            if self._is_ending():
                return

    def _watch(self) -> None:
        self.supervisor.watch()
        self.reload_wanted |= self.signals.take_reload()
        if self._is_ending() or time.monotonic() < self.next_look:
            return
        self.next_look = time.monotonic() + LOOK_EVERY * 0.9
        self.reload_wanted |= bool(self.source_changed and self.source_changed())
        if damage := self.guard.damage(bool(self.live)):
            self._give_up(damage)
        elif self.nginx_worker_died.is_set():
            self.nginx_worker_died.clear()
            self._follow(self._reset_nginx_counts(), self.supervisor.watch)
        live = self.live
        self._note_heartbeat()
        if live and live.boot_failed.exists() and not (self.source_changed or self._serving(live)):
            raise ServiceError("no worker is left, and the app no longer starts; see above")

    def _note_heartbeat(self) -> None:
        silence = inf
        with suppress(OSError):
            silence = time.time() - self.live.heartbeat.stat().st_mtime if self.live else inf
        if silence > LONGEST_SILENCE:
            self.run.alive.unlink(missing_ok=True)
        else:
            with suppress(OSError):  # with a full disk, the workers answer
                self.run.alive.touch()

    def _give_up(self, fault: str) -> None:
        log.error("stopping: %s", fault)
        self.fault = fault

    def _serving(self, generation: Generation) -> int:
        return sum(map(generation.is_serving, range(self.plan.workers)))

    def _start(self) -> Steps:
        self.signals.take_reload()  # no code has been loaded yet
        yield from self._replace_app()
        while self.reload_wanted and not self.live:
            self.reload_wanted = False
            yield from self._replace_app()
        if not self.live:
            if not self.source_changed:
                # An orchestrator may show only the last line whole.
                message = f"{self.plan.app} did not start; see above. {self.start_failure[:400]}"
                raise ServiceError(" ".join(message.split()).removesuffix("."))
            log.error("%s did not start; waiting for a change", self.plan.app)
        self.supervisor.start("nginx")
        while not is_listening(self.settings.bind_address, self.settings.port):
            yield
        scheme = "https" if self.nginx.tls_files else "http"
        endpoint = join_endpoint(self.settings.bind_address, self.settings.port)
        log.info("serving %s at %s://%s", self.plan.app, scheme, endpoint)

    def _reload(self) -> Steps:
        self.reload_wanted = False
        log.info("reloading")
        if self.nginx.reloadable_files() != self.nginx_files:
            if complaint := self._prepare_nginx():
                log.error("nginx keeps its old certificate and configuration: %s", complaint)
            else:
                yield from self._reload_nginx()
                log.info("nginx has its new certificate and configuration")
        old = self.live
        yield from self._replace_app()
        if self.live is not old:
            log.info("reloaded")
        elif not self.reload_wanted:
            log.error("reload failed: the new code did not start (see above); keeping the old")

    def _replace_app(self) -> Steps:
        """Start a gunicorn beside the live one, and switch only once all its workers serve."""
        old = self.live
        new = self.run.generation("green" if old and old.path.name == "blue" else "blue")
        while new.program in self.supervisor.pids:  # still draining from the last reload
            yield
        if self.reload_wanted:
            return
        new.reset(self.plan.workers)
        self.supervisor.start(new.program)
        master = self.supervisor.pids.get(new.program)
        deadline = time.monotonic() + self.plan.start_timeout + START_TIMEOUT_MARGIN
        freezes = Freezes(TICK)
        while self._serving(new) < self.plan.workers:
            deadline += freezes.since_last_look()
            if self.reload_wanted:
                log.info("abandoning the start that is under way, as there may be newer code")
            elif new.boot_failed.exists() or self.supervisor.pids.get(new.program) != master:
                self.start_failure = new.boot_error.read_text()
            elif time.monotonic() > deadline:
                self.start_failure = f"START_TIMEOUT ({self.plan.start_timeout:g} s) is over"
                log.error("gunicorn did not start: %s", self.start_failure)
                self.supervisor.send(new.program, "WINCH")  # a preloading master logs its stack
                yield from _pause(TIME_TO_LOG)
            else:
                yield
                continue
            self.supervisor.kill(new.program)
            return
        point(self.run.live, new.path.name)
        self.live = new
        if old:
            self.supervisor.stop(old.program)

    def _reset_nginx_counts(self) -> Steps:
        """A dead nginx worker's requests would count towards MAX_IN_FLIGHT for ever."""
        self.nginx.forget_counts()
        if complaint := self._prepare_nginx():
            self._give_up(f"an nginx worker died, and nginx cannot be reloaded: {complaint}")
        else:
            log.error("an nginx worker died; reloading nginx to free the places of its requests")
            yield from self._reload_nginx()

    def _prepare_nginx(self) -> str | None:
        """Gives what stands in the way of a reload."""
        try:
            self.nginx.render(self.run)
        except OSError as error:
            return str(error)
        return self.nginx.complaint(self.run)

    def _reload_nginx(self) -> Steps:
        self.nginx_files = self.nginx.reloadable_files()
        # A reload cuts idle connections, just as a client may be sending. Let the busy ones go.
        self.run.closing.touch()
        yield from _pause(1)
        self.supervisor.reload("nginx")
        yield from _pause(1)
        self.run.closing.unlink(missing_ok=True)

    def _drain(self) -> Steps:
        plan, supervisor = self.plan, self.supervisor
        if "nginx" not in supervisor.pids:  # nothing was served yet
            return
        delay = 0 if self.fault else self.settings.drain_delay
        let_go_time = 0 if self.fault else plan.let_go_time
        message = "draining: %g s of traffic, then up to %g s for requests in flight"
        log.info(message, delay, plan.graceful_timeout)
        deadline = time.monotonic() + plan.stop_time
        requests_end = time.time() + let_go_time + plan.graceful_timeout
        with suppress(OSError):  # both files are empty, so even a full disk has room for them
            (staged := self.run.draining.with_suffix(".staged")).touch()
            os.utime(staged, (requests_end, requests_end))
            staged.replace(self.run.draining)  # no worker may read it before it has its date
            self.run.closing.touch()
        for program in list(supervisor.pids):
            unfinished_reload = program not in ("nginx", self.live and self.live.program)
            if unfinished_reload and program not in supervisor.stopping:
                supervisor.kill(program)
        yield from _pause(let_go_time / 2)
        if (self.nginx.tls_files or self.settings.http2_cleartext) and delay:
            supervisor.reload("nginx")  # the only way to send GOAWAY to HTTP/2 clients
        yield from _pause(let_go_time / 2)

        # nginx first: it still needs the app for the uploads that it is receiving.
        supervisor.stop("nginx")
        while "nginx" in supervisor.pids and time.time() < requests_end:
            yield
        if self.live:
            supervisor.stop(self.live.program)
        while supervisor.pids and time.monotonic() < deadline:
            yield
        if supervisor.pids:
            log.warning("out of time; killing %s", ", ".join(supervisor.pids))
        log.info("stopped")


def _pause(seconds: float) -> Steps:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield
