"""gunicorn's settings. The numbers come from headroom_runtime/config/plan.py."""

import os
from pathlib import Path

from headroom_runtime.project import with_dotenv
from headroom_runtime.worker import base

# Read here, so that SIGHUP brings the app new settings along with new code.
os.environ.update(with_dotenv(Path.cwd(), os.environ))

wsgi_app = base.PLAN.app
workers = base.PLAN.workers
worker_class = {
    "gevent": "headroom_runtime.worker.gevent_worker.Worker",
    "threads": "headroom_runtime.worker.thread_worker.Worker",
    None: "headroom_runtime.worker.uvicorn_worker.Worker",
}[base.PLAN.worker_model]
logger_class = base.JsonLogger
bind = f"unix:{base.GENERATION.shared_socket}"
# A full backlog is a 502, so it is above what MAX_IN_FLIGHT lets reach one worker.
backlog = max(base.PLAN.max_in_flight, 2048)
timeout = base.PLAN.worker_timeout
graceful_timeout = base.PLAN.gunicorn_stop_time
# The heartbeat touches a file, which can stall on a disk.
worker_tmp_dir = "/dev/shm" if os.access("/dev/shm", os.W_OK) else str(base.RUN.path)
control_socket_disable = True
# Left alone on purpose: `preload_app` would import libraries before gevent has patched them.

# nginx enforces the limits on a request's head. These let through whatever it does.
limit_request_line = 0
limit_request_field_size = 32768
limit_request_fields = 32768
# gunicorn believes a unix socket's peer, so it may read only what nginx always overwrites.
secure_scheme_headers = {"X-FORWARDED-PROTO": "https"}
forwarder_headers = ""
# nginx decides whether a name may have an underscore, and the workers drop look-alikes of its own.
header_map = "dangerous"

pre_fork = base.assign_slot
child_exit = base.release_slot
when_ready = base.master_is_ready
