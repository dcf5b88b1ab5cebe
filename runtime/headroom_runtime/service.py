"""The life of the service: start, watch, reload and drain.

Whatever takes time is a generator that yields while it waits, so that signals and crashes are
seen throughout.
"""

import logging
import time
from collections.abc import Callable, Iterator

from headroom_runtime.errors import ServiceError
from headroom_runtime.nginx import Nginx
from headroom_runtime.parsers import join_endpoint
from headroom_runtime.preflight import is_listening
from headroom_runtime.rundir import Generation, RunDir, point
from headroom_runtime.signals import Signals
from headroom_runtime.supervisor import Supervisor

log = logging.getLogger("serve")

Steps = Iterator[None]


class Service:
    def __init__(self, run: RunDir, nginx: Nginx, supervisor: Supervisor, signals: Signals) -> None:
        self.run, self.nginx, self.supervisor, self.signals = run, nginx, supervisor, signals
        self.settings, self.plan = nginx.settings, nginx.plan
        self.live: Generation | None = None
        self.nginx_files = nginx.reloadable_files()

    def serve(self, source_changed: Callable[[], bool] | None) -> None:
        """With `source_changed`, for development, reload on change and outlast a broken app."""
        self._follow(self._start(patient=source_changed is not None))
        while not self.signals.stop:
            if self.signals.take_reload() or (source_changed and source_changed()):
                self._follow(self._reload())
            self._watch(patient=source_changed is not None)
            # A new master that died unseen would leave its workers holding the port.
            self.signals.sleep(0.05 if self.supervisor.has_just_crashed() else 0.5)
        for _ in self._drain():
            if self.signals.stop_at_once:
                log.warning("stopping at once")
                return
            self.supervisor.watch()
            self.signals.sleep(0.05)

    def _follow(self, steps: Steps) -> None:
        for _ in steps:
            if self.signals.stop:
                return
            self.supervisor.watch()
            self.signals.sleep(0.05)

    def _watch(self, patient: bool) -> None:
        self.supervisor.watch()
        live = self.live
        if live and live.boot_failed.exists() and not patient and not self._serving(live):
            raise ServiceError("no worker is left, and the app no longer starts; see above")

    def _serving(self, generation: Generation) -> int:
        return sum(map(generation.is_serving, range(self.plan.workers)))

    def _start(self, patient: bool) -> Steps:
        yield from self._replace_app()
        if not self.live:
            if not patient:
                # An orchestrator may show only the last line whole.
                cause = self.run.generation("blue").boot_error.read_text()[:400]
                message = f"{self.plan.app} did not start; see above. {cause}"
                raise ServiceError(" ".join(message.split()).removesuffix("."))
            log.error("%s did not start; waiting for a change", self.plan.app)
        self.supervisor.start("nginx")
        while not is_listening(self.settings.bind_address, self.settings.port):
            yield
        scheme = "https" if self.nginx.tls_files else "http"
        endpoint = join_endpoint(self.settings.bind_address, self.settings.port)
        log.info("serving %s at %s://%s", self.plan.app, scheme, endpoint)

    def _reload(self) -> Steps:
        log.info("reloading")
        yield from self._reload_nginx()
        old = self.live
        yield from self._replace_app()
        if self.live is old:
            log.error("reload failed: the new code did not start (see above); keeping the old")
        else:
            log.info("reloaded")

    def _replace_app(self) -> Steps:
        """Start a gunicorn beside the live one, and switch only once all its workers serve."""
        old = self.live
        new = self.run.generation("green" if old and old.path.name == "blue" else "blue")
        while new.program in self.supervisor.pids:  # still draining from the last reload
            yield
        new.reset(self.plan.workers)
        self.supervisor.start(new.program)
        master = self.supervisor.pids.get(new.program)
        while self._serving(new) < self.plan.workers:
            if new.boot_failed.exists() or self.supervisor.pids.get(new.program) != master:
                self.supervisor.kill(new.program)
                return
            yield
        point(self.run.live, new.path.name)
        self.live = new
        if old:
            self.supervisor.stop(old.program)

    def _reload_nginx(self) -> Steps:
        files = self.nginx.reloadable_files()
        if files == self.nginx_files:
            return
        if complaint := self.nginx.complaint(self.run):
            log.error("nginx keeps its old certificate and configuration: %s", complaint)
            return
        # A reload cuts idle connections, just as a client may be sending. Let the busy ones go.
        self.run.closing.touch()
        yield from _pause(1)
        self.supervisor.reload("nginx")
        yield from _pause(1)
        self.run.closing.unlink()
        self.nginx_files = files
        log.info("nginx has its new certificate and configuration")

    def _drain(self) -> Steps:
        plan, supervisor = self.plan, self.supervisor
        if "nginx" not in supervisor.pids:  # nothing was served yet
            return
        log.info("draining: %g s of traffic, then up to %g s for requests in flight",
                 self.settings.drain_delay, plan.graceful_timeout)  # fmt: skip
        deadline = time.monotonic() + plan.stop_time
        requests_end = time.time() + plan.let_go_time + plan.graceful_timeout
        self.run.draining.write_text(str(requests_end))
        self.run.closing.touch()
        for program in list(supervisor.pids):
            unfinished_reload = program not in ("nginx", self.live and self.live.program)
            if unfinished_reload and program not in supervisor.stopping:
                supervisor.kill(program)
        yield from _pause(plan.let_go_time / 2)
        if self.nginx.tls_files and self.settings.drain_delay:
            supervisor.reload("nginx")  # the only way to send GOAWAY to HTTP/2 clients
        yield from _pause(plan.let_go_time / 2)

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
