"""What the access log, metrics and request id cost: ours, beside a copy with them cut out."""

import re
import urllib.request
from pathlib import Path
from statistics import median, quantiles

from benchmarks.compare import judge
from benchmarks.stacks import Service, generate, ours
from benchmarks.wrk import HELLO, run_wrk

# No setting turns the last two off. Each is a file, a pattern in it, and what takes its place.
WORKER = "runtime/headroom_runtime/worker"
READS_REQUEST_ID = {"flask": "wsgi/exchange.py", "fastapi": "asgi/http/scope.py"}
CUTS = [
    (f"{WORKER}/request.py", r"(self\.)?state\.metrics\.(in_flight|observe\().*", "pass"),
    # nginx must still give the workers the id, as they count a request's attempts by it.
    ("nginx/nginx.conf", r"(add|proxy_hide)_header X-Request-ID[^;]*;", ""),
]


def cut_out(service: Service) -> None:
    request_id = f"{WORKER}/{READS_REQUEST_ID[service.framework]}", r"request_id\.set\(.*", "pass"
    for name, pattern, replacement in (request_id, *CUTS):
        path = Path(service.root, name)
        text, count = re.subn(pattern, replacement, path.read_text())
        if not count:
            raise SystemExit(f"{name} no longer has {pattern}; update {__name__}")
        path.write_text(text)


def measure(framework: str, runs: int, seconds: int) -> list[bool]:
    """The gap is smaller than the machine's drift, so the two take turns a second at a time."""
    with generate(framework) as whole, generate(framework) as bare:
        cut_out(bare)
        with ours(whole) as on, ours(bare, {"ACCESS_LOG": "false"}) as off:
            costs = []
            for turn in range(runs * seconds + 1):
                urls = sorted((on.url, off.url), reverse=turn % 2 == 1)
                rates = {url: run_wrk(url, HELLO, 1).rate for url in urls}
                costs.append(1 - rates[on.url] / rates[off.url])
            with urllib.request.urlopen(str(off.metrics_url)) as metrics:
                if b"http_request_duration" in metrics.read():
                    raise SystemExit(f"the copy still counts requests; update {__name__}")
    del costs[0]  # the warm-up
    cost, (low, _, high) = median(costs), quantiles(costs)
    claim = (
        f"logs, metrics and request id: {cost:.1%} of the req/s, quartiles {low:.0%} and {high:.0%}"
    )
    return [judge(f"{claim} (under 10%)", cost < 0.1)]
