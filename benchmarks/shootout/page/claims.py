"""Our targets, and results that others have published, each judged by the figures."""

from collections.abc import Iterator

from benchmarks.shootout.contenders import FRAMEWORKS, WSGI
from benchmarks.shootout.page.figures import Figure, Figures
from benchmarks.shootout.page.markdown import MISSING, number, table, times
from benchmarks.shootout.plan import DIRECT, PROXIED
from benchmarks.shootout.workloads import JOBS, SWEEP, WAIT_SECONDS

Row = list[str]
# What is compared, in which workload, and the bound for Flask and for FastAPI.
TARGETS = [
    ("req/s, small reply", "hello", "rate", (1.7, 2.2)),
    ("req/s, 100 ms wait, with no error", "wait", "rate", (1.5, 1.8)),
    ("p99, small reply", "hello", "p99_ms", (1, 1)),
    ("idle memory", "hello", "idle_mb", (1.5, 1.5)),
]
# Published for the 100 ms wait: what it was called, and its req/s.
PUBLISHED = {
    "gunicorn-gevent": ("gunicorn with gevent", 15799),
    "flask-dev": ("Flask's development server", 1904),
    "gevent-unpatched": ("unpatched gevent", 10),
    "fastapi-def-uvicorn": ("FastAPI with `def`", 391),
    "fastapi-async-uvicorn": ("FastAPI with `async def`", 4107),
    "fastapi-async-gunicorn": ("FastAPI on gunicorn's workers", 13620),
    "sanic": ("Sanic", 19218),
    "go": ("Go", 19600),
    "nginx-lua": ("OpenResty", 19600),
}
PAIRS = [
    ("gunicorn-gevent", "flask-dev"),
    ("flask-dev", "gevent-unpatched"),
    ("fastapi-async-uvicorn", "fastapi-def-uvicorn"),
    ("fastapi-async-gunicorn", "fastapi-async-uvicorn"),
    ("sanic", "fastapi-async-uvicorn"),
]


def targets(figures: Figures) -> str:
    def cell(framework: str, workload: str, of: str, bound: float) -> str:
        ours = figures.get(f"ours-{framework}", PROXIED, workload)
        ratio = figures.ratio(f"ours-{framework}", f"textbook-{framework}", PROXIED, workload, of)
        if ours is None or ratio is None:
            return MISSING
        met = ratio >= bound and not ours.faults if of == "rate" else ratio <= bound
        target = f"at {'least' if of == 'rate' else 'most'} {bound}"
        errors = f", {ours.faults.total():,} errors" if ours.faults and of == "rate" else ""
        return f"**{times(ratio)}**{errors} ({target}: {'met' if met else 'missed'})"

    rows = (
        [label, *(cell(f, workload, of, b) for f, b in zip(FRAMEWORKS, bounds, strict=True))]
        for label, workload, of, bounds in TARGETS
    )
    return table(["ours, as a multiple of the textbook stack", *FRAMEWORKS.values()], rows)


def published(figures: Figures) -> str:
    rows = (*_wait(figures), *_quart(figures), *_bjoern(figures), *_gunicorn_errors(figures))
    return table(["claim", "published", "here", "today it"], rows)


def _verdict(holds: bool) -> str:
    return "**holds**" if holds else "does not hold"


def _wait(figures: Figures) -> Iterator[Row]:
    for a, b in PAIRS:
        (first, a_rate), (second, b_rate) = PUBLISHED[a], PUBLISHED[b]
        claim, then = f"100 ms wait: {first} against {second}", a_rate / b_rate
        now = figures.ratio(a, b, DIRECT, "wait")
        row = [claim, f"{times(then)} ({a_rate:,} to {b_rate:,})"]
        yield [*row, times(now), "" if now is None else _verdict(now >= max(then / 2, 1.2))]
    possible = JOBS["wait"].load.connections / WAIT_SECONDS
    for name in ("sanic", "go", "nginx-lua"):
        title, rate = PUBLISHED[name]
        row = [f"100 ms wait: {title} nears the possible {possible:,.0f}", f"{rate / possible:.0%}"]
        if figure := figures.get(name, DIRECT, "wait"):
            yield [*row, f"{figure.rate / possible:.0%}", _verdict(figure.rate >= 0.9 * rate)]
        else:
            yield [*row, MISSING, ""]


def _quart(figures: Figures) -> Iterator[Row]:
    for worker in ("sync", "gevent"):
        row = [f"read, list, create: Quart with asyncpg against Flask ({worker}) with psycopg2"]
        ratios = [
            figures.ratio("quart", f"gunicorn-{worker}", DIRECT, route)
            for route in ("read", "list", "create")
        ]
        if None in ratios:
            yield [*row, "2 to 3.5", MISSING, ""]
        else:
            holds = all(ratio and ratio >= 2 for ratio in ratios)
            yield [*row, "2 to 3.5", ", ".join(map(times, ratios)), _verdict(holds)]


def _bjoern(figures: Figures) -> Iterator[Row]:
    field = [f for f in figures.ranked(DIRECT, "hello") if f.contender in WSGI and f.rounds]
    for best, of, sign, unit in (("fastest", "rate", -1, "req/s"), ("smallest", "mb", 1, "MiB")):
        row = [f"small reply: Bjoern is the {best} WSGI server", "first"]
        order = sorted(field, key=lambda figure: sign * (figure.median(of) or 0))
        names = [figure.contender.name for figure in order]
        if "bjoern" not in names or len(names) == 1:
            yield [*row, MISSING, ""]
            continue
        place = names.index("bjoern")
        rival = order[0 if place else 1]
        here = f"{place + 1} of {len(order)}, with {number(order[place].median(of))} {unit}"
        here += f" (`{rival.contender.name}`: {number(rival.median(of))})"
        yield [*row, here, _verdict(place == 0)]


def _gunicorn_errors(figures: Figures) -> Iterator[Row]:
    for worker in ("sync", "gevent"):
        row = [f"gunicorn's errors ({worker}) rise at thousands of connections", "they rise"]
        found = [figures.get(f"gunicorn-{worker}", DIRECT, name) for name in SWEEP]
        counts = [_errors(figures, f, w) for f, w in zip(found, SWEEP, strict=True) if f]
        if len(counts) < len(SWEEP):
            yield [*row, MISSING, ""]
        else:
            here = (
                f"{n:,} at {JOBS[w].load.connections:,}" for n, w in zip(counts, SWEEP, strict=True)
            )
            yield [*row, "; ".join(here), _verdict(counts[-1] > counts[0])]


def _errors(figures: Figures, figure: Figure, workload: str) -> int:
    """Less the connections that even a fair server, at that rate, had no time to answer."""
    job, total = JOBS[workload], figure.faults.total()
    for record in figure.rounds:
        out_of_reach = job.load.connections - record["rate"] * figures.results.choices.seconds_of(
            job
        )
        total -= min(record["faults"].get("unanswered", 0), max(round(out_of_reach), 0))
    return total
