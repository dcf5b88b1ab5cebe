"""Count the replies that were cut off after their headers, and correct their access lines.

nginx logs such a reply with the status in its headers. But an earlier line says what happened:
nginx's own error, which names the connection, or a worker's notice, which names the request.
"""

import json
import re
from collections import Counter
from time import monotonic

from headroom_runtime.serve.monitoring import nginx_errors

NOTICE = re.compile(r"headroom-cut (\d{3}) (\S+)")  # from worker/streams/watch.py
# logging.conf ends the line of each reply that may be incomplete with its connection's number.
MARK = '*"}\n'
MARKED_LINE = re.compile(r'(?m)^(\{"time":.*"logger":"access",.*,"client":"[^" ]*) (\d+)\*"\}$')
ERRORS_FOLLOW_WITHIN = 5.0
MOST_REMEMBERED = 2**16  # with no access log, nothing asks for them
PATH_COMPARED = 100  # each log shortens a long path in its own way


class CutOffs:
    def __init__(self, counts: Counter[str]) -> None:
        self.counts = counts
        self.statuses = dict[str | tuple[str, str], str]()  # by request id, or connection and path
        self.expected_errors, self.expected_until = 0, 0.0

    def note_notice(self, status: str, request_id: str) -> None:
        self.counts[status] += 1
        self._remember(request_id, status)
        self.expected_errors = self._expected() + 1
        self.expected_until = monotonic() + ERRORS_FOLLOW_WITHIN

    def note_error(self, message: str) -> bool:
        """Whether it is news. nginx also complains of each cut that a worker has announced."""
        if not (status := nginx_errors.status_of_cut_off(message)):
            return True
        if request := nginx_errors.REQUEST.search(message):
            connection = message[1:].partition(" ")[0]
            self._remember((connection, request[2][:PATH_COMPARED]), status)
        if status == "502" and self._expected():
            self.expected_errors -= 1
            return False
        self.counts[status] += 1
        return True

    def correct(self, lines: str) -> str:
        return MARKED_LINE.sub(self._corrected, lines) if MARK in lines else lines

    def _corrected(self, marked: re.Match[str]) -> str:
        line = marked[1] + '"}'
        if not self.statuses:
            return line
        entry = json.loads(line)
        seen_by_nginx = self.statuses.pop((marked[2], entry["path"][:PATH_COMPARED]), None)
        if not (status := self.statuses.pop(entry["request_id"], seen_by_nginx)):
            return line
        message = f"{entry['method']} {entry['path']} {status}"
        entry |= {"message": message, "status": int(status), "cut": True}
        return json.dumps(entry, ensure_ascii=False, separators=(",", ":"))

    def _expected(self) -> int:
        return self.expected_errors if monotonic() < self.expected_until else 0

    def _remember(self, key: str | tuple[str, str], status: str) -> None:
        if len(self.statuses) >= MOST_REMEMBERED:
            self.statuses.clear()
        self.statuses[key] = status
