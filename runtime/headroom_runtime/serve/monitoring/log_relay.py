"""Gather every process's output, and write it to standard output in whole lines.

Reading never waits for writing: a stalled log reader costs log lines, never requests.
"""

import fcntl
import json
import logging
import os
import re
import select
import selectors
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress

from headroom_runtime.logs import json_line, text_line
from headroom_runtime.rundir import RunDir
from headroom_runtime.serve.monitoring import nginx_errors
from headroom_runtime.serve.monitoring.cut_offs import NOTICE, CutOffs
from headroom_runtime.serve.monitoring.shedding_log import REASONS, SheddingLog

MOST_QUEUED_BYTES = 8 * 2**20
LONGEST_LINE = 2**20
NGINX_LINE = re.compile(r"(?:[\d/]{10} [\d:]{8}|nginx:) \[(\w+)\] (?:\d+#\d+: )?(.*)")
SUPERVISOR_LINE = re.compile(r"[\d-]{10} [\d:,]{12} (INFO|WARN|ERRO|CRIT) (.*)")
# Ended without its clean-up. SIGQUIT, as in a reload, is not among these.
NGINX_DEATH = re.compile(r"worker process \d+ exited on signal|\(SIG(TERM|INT)\) received")
# An access line whose path is more than a path, as it is for a malformed request.
ODD_PATH = re.compile(r'"path":"(?!/[^"#\\]*")')
PATH = re.compile(r"(?:https?://[^/#]*)?(/[^#]*)")
SMALLEST_PIPE = 2**13  # as on macOS, which cannot say
# A read this long is followed by no pause. A socket fills sooner, as each write takes a block.
BUSY_PIPE, BUSY_SOCKET = 2**16, 2**12
LEVELS = {"info": "info", "notice": "info", "warn": "warning", "error": "error", "erro": "error"}


class Output(logging.Handler):
    """A bounded queue in front of standard output. It also takes `serve`'s own log records."""

    def __init__(self, log_format: str) -> None:
        super().__init__()
        self.as_text = log_format == "text"
        self.changed = threading.Condition()
        self.blocks: deque[bytes] = deque()
        self.queued_bytes = self.dropped = 0
        threading.Thread(target=self._write_forever, daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        self.put(self.format(record) + "\n")

    def put(self, json_lines: str) -> None:
        if self.as_text:
            json_lines = "".join(text_line(line) + "\n" for line in json_lines.split("\n")[:-1])
        block = json_lines.encode(errors="backslashreplace")
        with self.changed:
            if self.queued_bytes > MOST_QUEUED_BYTES:
                self.dropped += block.count(b"\n")
                return
            self.blocks.append(block)
            self.queued_bytes += len(block)
            self.changed.notify_all()

    def wait_until_written(self, timeout: float) -> None:
        with self.changed:
            self.changed.wait_for(lambda: not self.queued_bytes, timeout)

    def _write_forever(self) -> None:
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.blocks)
                block = self.blocks.popleft()
            with suppress(OSError):  # the reader left, or the disk is full: keep serving
                _write_lines(block)
            with self.changed:
                self.queued_bytes -= len(block)
                if self.dropped and self.queued_bytes < MOST_QUEUED_BYTES // 2:
                    message = f"dropped {self.dropped} log lines: standard output was not read"
                    self.dropped = 0
                    self.put(json_line("warning", "serve", message) + "\n")
                self.changed.notify_all()


def _write_lines(block: bytes) -> None:
    start = 0
    while start < len(block):
        # A pipe takes this much whole or not at all, so exiting while it is full cuts no line.
        end = block.rfind(b"\n", start, start + select.PIPE_BUF) + 1 or block.find(b"\n", start) + 1
        try:
            start += os.write(1, block[start:end])
        except BlockingIOError:
            select.select([], [1], [])


class Relay:
    """nginx and supervisord share a pipe, as their lines are short enough to be written whole.

    Each worker connects a socket of its own, as a traceback is not.
    """

    def __init__(self, run: RunDir, output: Output) -> None:
        self.output = output
        self.proxy_errors = Counter({"500": 0, "502": 0, "503": 0, "504": 0})
        self.cut_offs = CutOffs(self.proxy_errors)
        self.shedding = SheddingLog(run.shedding)
        self.selector = selectors.DefaultSelector()
        self.unfinished: dict[int, bytes] = {}
        self.stopping = False
        self.nginx_worker_died = threading.Event()
        self.pipes: list[int] = []
        takers = {run.log_pipe: self._log, run.error_pipe: self._count, run.event_pipe: self._note}
        for path, take in takers.items():
            os.mkfifo(path)
            pipe = os.open(path, os.O_RDWR)  # as a writer too, so that it never reads as ended
            with suppress(AttributeError, OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2**20)
            self.selector.register(pipe, selectors.EVENT_READ, take)
            self.pipes.append(pipe)
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(str(run.log_socket))
        self.listener.listen()
        self.selector.register(self.listener, selectors.EVENT_READ)
        self.thread = threading.Thread(target=self._read_until_stopped, daemon=True)
        self.thread.start()

    def stop(self) -> None:
        self.stopping = True
        self.thread.join(0.3)

    def _read_until_stopped(self) -> None:
        while (ready := self.selector.select(0.05)) or not self.stopping:
            pause = self._longest_pause()
            for key, _ in ready:
                is_pipe = key.fd in self.pipes
                try:
                    if key.fileobj is self.listener:
                        worker = self.listener.accept()[0].detach()
                        self.selector.register(worker, selectors.EVENT_READ, self._log)
                    elif self._read(key.fd, key.data) >= (BUSY_PIPE if is_pipe else BUSY_SOCKET):
                        pause = 0
                except Exception:  # if this thread ended, every writer would soon block
                    logging.getLogger("serve").exception("some log lines could not be read")
                    time.sleep(0.1)  # the cause may last, as a lack of descriptors does
            with suppress(OSError):
                self.shedding.log_changes()
            time.sleep(pause)  # waking once for many lines is much cheaper

    def _longest_pause(self) -> float:
        """nginx blocks on a full pipe, so this is less time than 20 MB/s takes to fill one."""
        try:
            room = min(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) for pipe in self.pipes)
        except AttributeError:
            room = SMALLEST_PIPE
        return min(room / 20e6, 0.05)

    def _read(self, source: int, take: Callable[[str], None]) -> int:
        data = os.read(source, 2**18)
        whole, newline, rest = (self.unfinished.pop(source, b"") + data).rpartition(b"\n")
        if data and len(rest) < LONGEST_LINE:
            self.unfinished[source], rest = rest, b""
        if lines := whole + newline + (rest and rest + b"\n"):
            take(lines.decode(errors="replace"))
        if not data:
            self.selector.unregister(source)
            os.close(source)
        return len(data)

    def _count(self, lines: str) -> None:
        """Each is nginx's status with any reason for a refusal, or else a worker's report."""
        for line, count in Counter(lines.splitlines()).items():
            if line.startswith("{"):
                for _repeat in range(count):
                    self.shedding.note_report(line)
                continue
            status, _, reason = line.partition(" ")
            self.proxy_errors[status] += count
            if reason in REASONS:
                self.shedding.note_refusals(reason, count)

    def _note(self, events: str) -> None:
        if NGINX_DEATH.search(events):
            self.nginx_worker_died.set()

    def _log(self, lines: str) -> None:
        # If all are JSON already, each newline joins two objects. The padding covers both ends.
        padded = "}\n" + lines + '{"'
        if padded.count('}\n{"') != padded.count("\n") or ODD_PATH.search(lines):
            entries = map(self._as_json, filter(None, lines.split("\n")))
            lines = "".join(entry + "\n" for entry in entries if entry)
        self.output.put(self.cut_offs.correct(lines))

    def _as_json(self, line: str) -> str | None:
        if line.startswith('{"') and line.endswith("}"):
            return _with_plain_path(line) if ODD_PATH.search(line) else line
        if match := NOTICE.fullmatch(line):
            self.cut_offs.note_notice(match[1], match[2])
            return None
        if match := NGINX_LINE.match(line):
            level, message = _level(match[1]), match[2]
            if message.startswith("*"):  # the number of a connection
                if level == "error" and not self.cut_offs.note_error(message):
                    return None
                if level == "error" and nginx_errors.CROSSED_CLOSE.match(message):
                    level = "info"
                message = nginx_errors.without_secrets(message)
            return json_line(level, "nginx", message)
        if match := SUPERVISOR_LINE.match(line):
            return json_line(_level(match[1]), "supervisor", match[2])
        if nginx_errors.CONTEXT.search(line):  # the rest of one that quoted a newline
            return json_line("error", "nginx", nginx_errors.without_secrets(line))
        return json_line("info", "stdout", line)


def _level(name: str) -> str:
    return LEVELS.get(name.lower(), "critical")


def _with_plain_path(line: str) -> str:
    """Drop a URL's password and fragment, and whatever was sent in place of a request line."""
    try:
        entry = json.loads(line)
        if entry["logger"] != "access":
            return line
        path = PATH.match(entry["path"])
        entry["method"], entry["path"] = (entry["method"], path[1]) if path else ("", "")
        entry["message"] = f"{entry['method']} {entry['path']} {entry['status']}"
    except (ValueError, KeyError, TypeError, RecursionError):  # JSON that the app printed itself
        return line
    return json.dumps(entry, ensure_ascii=False, separators=(",", ":"))
