"""Background work and state that are fine in every worker. Nothing here connects anywhere."""

import fcntl
import logging.handlers
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg_pool
import schedule
import sentry_sdk
from apscheduler.schedulers.background import BackgroundScheduler
from opentelemetry.sdk.metrics import MeterProvider, export
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

JWT_SECRET = "the same everywhere"
INSTANCE_ID = str(time.time())
CACHE, work = {}, queue.Queue()


def hook(*_):
    return []


def consume():
    while True:
        print(work.get())


def refresh():
    while True:
        CACHE["now"] = time.time()
        time.sleep(60)


def run_jobs():
    while True:
        schedule.run_pending()
        time.sleep(1)


class Nowhere(sentry_sdk.HttpTransport):
    def capture_envelope(self, envelope):
        pass


sentry_sdk.init("http://key@127.0.0.1:1/1", transport=Nowhere, before_send=hook)
sentry_sdk.get_client().monitor.is_healthy()  # which starts its thread
spans = BatchSpanProcessor(InMemorySpanExporter())
meters = MeterProvider([export.PeriodicExportingMetricReader(export.ConsoleMetricExporter())])
meters.get_meter("app").create_observable_gauge("gauge", [hook])
pool = psycopg_pool.ConnectionPool(min_size=0, max_size=1, configure=hook, open=True)
logging.handlers.QueueListener(queue.Queue()).start()
executor = ThreadPoolExecutor()
executor.submit(hook)
for function in (consume, refresh):
    threading.Thread(target=function, daemon=True).start()
never_started = BackgroundScheduler()

lock = Path("scheduler.lock").open("w")  # noqa: SIM115
try:
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    threading.Thread(target=run_jobs, daemon=True).start()
except BlockingIOError:
    pass
