"""Count requests by operation, and keep some of them, in bounded memory."""

import io
import json
import re
import tempfile
from collections import Counter, defaultdict
from functools import lru_cache, partial
from typing import IO
from urllib.parse import unquote

from headroom.commands.scenario.api.description import NOT_TRAFFIC, Api, Operation
from headroom.commands.scenario.traffic.lines import NO_REQUEST, Request, request_in

LONGEST_LINE, LONGEST_TARGET, MOST_OTHERS = 2**16, 2000, 1000
# Past the first number, only a route that has fewer than the second keeps more.
MOST_KEPT, FEW_KEPT = 500_000, 200
MOVED = "sent on to another address"
_CLIENT_LEFT = 499


class Traffic:
    def __init__(self, api: Api, base_path: str, most_kept: int = MOST_KEPT) -> None:
        self._base_path, self._room = base_path, most_kept
        self.counts: Counter[Operation] = Counter()
        self.others: Counter[str] = Counter()  # that the description does not have
        self.left_out: Counter[str] = Counter()  # lines, by why
        self.total = self._blind = 0
        self._kept: defaultdict[Operation, bytearray] = defaultdict(bytearray)
        self._operation = lru_cache(1024)(api.match)

    @property
    def hides_queries(self) -> bool:
        """As metrics do, and a log of paths alone."""
        return self._blind * 2 > self.total

    def read(self, stream: IO[bytes]) -> bool:
        """Returns whether it has any request."""
        text, has_sure = io.TextIOWrapper(stream, "utf-8-sig", "replace"), False
        with tempfile.TemporaryFile("w+") as unsure:
            for line in iter(partial(text.readline, LONGEST_LINE), ""):
                if line.isspace():
                    continue
                if isinstance(request := request_in(line), str):
                    self.left_out[request] += 1
                elif request.is_sure:
                    has_sure = True
                    self._count(request)
                else:
                    print(json.dumps(request), file=unsure)
            unsure.seek(0)
            for line in unsure:
                if has_sure:
                    self.left_out[NO_REQUEST] += 1
                else:
                    self._count(Request(*json.loads(line)))
            return has_sure or unsure.tell() > 0

    def kept(self, operation: Operation) -> list[tuple[str, str, str]]:
        """The path, the query and the query's names of some of its requests, in their order."""
        lines = self._kept.get(operation, b"").decode(errors="replace").split("\n")[:-1]
        fields = (line.split("\t") for line in lines)
        return [(path, query, names) for path, query, names in fields]

    def _count(self, request: Request) -> None:
        path, _, query = re.sub(r"^\w+://[^/?]*", "", request.target).partition("?")
        if f"{path}/".startswith(f"{self._base_path}/"):
            path = path.removeprefix(self._base_path)
        if reason := why_not(request.method, path, request.status):
            self.left_out[reason] += request.times
            return
        self.total += request.times
        self._blind += request.times if request.hides_query else 0
        if operation := self._operation(request.method, unquote(path.replace("%2F", "%252F"))):
            self.counts[operation] += request.times
            if operation.is_get and (request.status < 300 or request.status == 304):
                self._keep(operation, request, f"{path}\t{query}\t{request.query_names}")
            return
        name = re.sub(r"/[^/]*[\d@%][^/]*", "/{id}", f"{request.method} {path}")[:100]
        if name in self.others or len(self.others) < MOST_OTHERS:
            self.others[name] += request.times

    def _keep(self, operation: Operation, request: Request, line: str) -> None:
        has_room = self._room > 0 or self.counts[operation] <= FEW_KEPT
        is_plain = len(line) < LONGEST_TARGET and line.count("\t") == 2 and "\n" not in line
        if has_room and is_plain and not request.is_template:
            self._kept[operation] += f"{line}\n".encode(errors="replace")
            self._room -= 1


def why_not(method: str, path: str, status: int) -> str | None:
    """What the service refused cost it little, and the load cannot send it and succeed."""
    if path in NOT_TRAFFIC:
        return "health checks, metrics and the description"
    if method == "OPTIONS":
        return "preflight requests"
    if status in (301, 307, 308):
        return MOVED
    if 400 <= status < _CLIENT_LEFT:
        return f"refused with {status}"
    return None
