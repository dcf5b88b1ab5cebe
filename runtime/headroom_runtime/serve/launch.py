"""Read the settings, put the parts of a running service together, and give the exit status."""

import argparse
import dataclasses
import json
import logging
import math
import os
import resource
import shutil
import sys
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

from headroom_runtime import logs
from headroom_runtime.config import native_threads
from headroom_runtime.config.settings import Settings
from headroom_runtime.errors import ConfigError, ServiceError
from headroom_runtime.plan import Plan, make_plan
from headroom_runtime.project import Project, find_project, latency_limit
from headroom_runtime.rundir import RunDir
from headroom_runtime.serve.monitoring.log_relay import Output, Relay
from headroom_runtime.serve.servers import server_files
from headroom_runtime.serve.servers.nginx import Nginx
from headroom_runtime.serve.servers.supervisor import Supervisor
from headroom_runtime.serve.service import Service
from headroom_runtime.serve.signals import Signals
from headroom_runtime.serve.source_watch import SourceWatch
from headroom_runtime.serve.startup import cpus
from headroom_runtime.serve.startup.preflight import preflight
from headroom_runtime.serve.version import version
from headroom_runtime.telemetry.traces import switch
from headroom_runtime.worker.app.startup_hooks import put_off

log = logging.getLogger("serve")

SHOWN_OF_PLAN = ["max_in_flight", "app_threads", "worker_model", "max_streams", "max_uploads"]
SHOWN_OF_PLAN += ["max_body_memory", "log_format", "cpus", "workers", "traces"]
TMPDIR_UNUSED = (
    "TMPDIR is %s, but sockets and uploads go to %s. To be used, it must be a writable "
    "folder whose whole path has at most 56 letters, digits and marks from _./-"
)


def launch(signals: Signals, description: str | None) -> int:
    parser = argparse.ArgumentParser(prog="serve", description=description)
    parser.add_argument("--print-config", action="store_true", help="print the settings and exit")
    parser.add_argument("--reload", action="store_true", help="reload when a source file changes")
    arguments = parser.parse_args()
    try:
        project = find_project()
        environ = project.environ()
        settings = Settings.read(environ)
        latency = settings.slo_latency or latency_limit(project.root)
        settings = dataclasses.replace(settings, slo_latency=latency)
        extensions = [import_module(name) for name in project.extensions]
        most_workers = min((each.most_workers(environ) for each in extensions), default=None)
        plan = make_plan(settings, project, cpus.machine(), most_workers)
        plan = dataclasses.replace(plan, traces=switch.is_on(environ))
        config = _in_effect(settings, plan)
        for module in extensions:
            config |= module.in_effect(environ, plan.workers, starting=not arguments.print_config)
        if arguments.print_config:
            print(json.dumps(config, indent=2))
            return 0
        nginx = Nginx(settings, plan, project.root)
        preflight(settings)
        usual_workers = make_plan(settings, project, cpus.machine()).workers
        warnings = [each.warning(environ, plan.workers, usual_workers) for each in extensions]
        warnings.append(switch.obstacle(environ))
        return _serve(project, nginx, signals, arguments.reload, list(filter(None, warnings)))
    except ConfigError as error:
        print(f"serve: {error}", file=sys.stderr)
        return 2


def _in_effect(settings: Settings, plan: Plan) -> dict[str, object]:
    given = dataclasses.asdict(settings) | {name: getattr(plan, name) for name in SHOWN_OF_PLAN}
    app_cpus = settings.app_cpus or plan.cpus
    return given | {"app_cpus": app_cpus, "web_concurrency": plan.workers, "app_module": plan.app}


def _tune_for_children(plan: Plan) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, plan.open_files), hard))
    # On a busy core, nginx and a worker would otherwise interrupt each other on every request.
    # This keeps their share of the CPU, and lets each finish a few requests first. Linux only.
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _export(bind: str, run: RunDir, plan: Plan, relay: Relay) -> None:
    from headroom_runtime.serve.monitoring.exporter import ServiceCollector, start_exporter

    usable = min(cpus.affinity(), cpus.cgroup_quota() or math.inf)
    facts = {
        "runtime": version(),
        "cpus": usable,
        "workers": plan.workers,
        "max_in_flight": plan.max_in_flight,
        "max_streams": plan.max_streams,
        "max_worker_memory": plan.max_worker_memory,
        "memory_limit": cpus.memory(),
    }
    start_exporter(bind, ServiceCollector(run, relay.proxy_errors, relay.shedding.totals), facts)


def _serve(
    project: Project, nginx: Nginx, signals: Signals, reload: bool, warnings: list[str]
) -> int:
    settings, plan = nginx.settings, nginx.plan
    given = project.environ()
    os.environ.update(native_threads.sizes(given, plan.native_threads))
    if plan.worker_model == "threads":
        # Or glibc gives each thread a heap, which keeps megabytes after one large body.
        os.environ["MALLOC_ARENA_MAX"] = given.get("MALLOC_ARENA_MAX") or "2"
    _tune_for_children(plan)
    output = Output(plan.log_format)
    logs.configure(plan.log_level, output)
    try:
        with ExitStack() as cleanup:
            run = RunDir.create(plan)
            cleanup.callback(shutil.rmtree, run.path, ignore_errors=True)
            relay = Relay(run, output)
            cleanup.callback(relay.stop)
            threads = native_threads.explanation(given, plan.native_threads)
            counts = {"workers": plan.workers, "cpus": plan.cpus}
            log.info("%s; %s", plan.explanation, threads, extra=counts)
            log.info("headroom-runtime %s", version())
            if own := server_files.overridden(project.root):
                log.info("using the project's own %s", ", ".join(own))
            for warning in warnings:
                log.warning("%s", warning)
            tmpdir = os.environ.get("TMPDIR")
            if tmpdir and Path(tmpdir) != run.path.parent:
                log.warning(TMPDIR_UNUSED, tmpdir, run.path.parent)
            nginx.render(run)
            if complaint := nginx.complaint(run):
                raise ServiceError(f"nginx refuses its configuration: {complaint}")
            if settings.metrics_bind:
                _export(settings.metrics_bind, run, plan, relay)
            environ = put_off(os.environ) if plan.worker_model == "gevent" else os.environ
            supervisor = Supervisor(run, plan, project.root, nginx.command(run), environ)
            cleanup.callback(supervisor.close)
            service = Service(run, nginx, supervisor, signals, relay)
            service.serve(SourceWatch(project.root).changed if reload else None)
    except ServiceError as error:
        log.critical("%s", error)
        return 1
    except OSError as error:
        log.critical("cannot go on: %s. Check that TMPDIR exists and has room", error)
        return 1
    finally:
        output.wait_until_written(0.5)
    return 0
