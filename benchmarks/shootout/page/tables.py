"""The tables of measurements."""

from collections.abc import Iterator, Sequence

from benchmarks.shootout.contenders import FRAMEWORKS, STACKS, WORKER_COUNTS
from benchmarks.shootout.page.figures import Figure, Figures
from benchmarks.shootout.page.markdown import folded, number, table, text, times
from benchmarks.shootout.plan import DIRECT, PROXIED
from benchmarks.shootout.workloads import FLOOD, JOBS

GROUPS = {PROXIED: "Behind nginx", DIRECT: "Direct"}
HEADS = ["req/s", "p50, ms", "p99, ms", "errors", "CPU, µs", "MiB, idle", "MiB, loaded"]
# Above this share of its core, wrk may be what limits the rate.
WRK_LIMIT = 0.9


def workloads(figures: Figures, names: Sequence[str]) -> str:
    return "\n\n".join(
        folded(
            f"{title}: {JOBS[name].load.name}",
            table(["server", *HEADS], ([_title(f), *_columns(f)] for f in ranked)),
        )
        for group, title in GROUPS.items()
        for name in names
        if (ranked := figures.ranked(group, name))
    )


def workers(figures: Figures) -> str:
    def rows() -> Iterator[list[str]]:
        for entry in WORKER_COUNTS:
            free, blocking = (figures.get(entry.name, PROXIED, name) for name in entry.workloads)
            if free and blocking:
                row = [entry.title, str(entry.cores), str(entry.workers)]
                for figure in (free, blocking):
                    row += [_rate(figure), number(figure.median("p99_ms"))]
                errors = (free.faults + blocking.faults).total()
                yield [*row, f"{errors:,}", number(free.median("idle_mb"))]

    heads = ["", "N", "workers", "req/s", "p99, ms", "req/s, blocking", "p99, ms, blocking"]
    return table([*heads, "errors", "MiB, idle"], rows())


def flood(figures: Figures) -> str:
    def rows() -> Iterator[list[str]]:
        for entry in STACKS:
            if figure := figures.get(entry.name, PROXIED, FLOOD):
                faults, took = figure.faults, figure.values("recovery_s")
                counts = [faults["read"] + faults["write"] + faults["connect"], faults["status"]]
                counts += [faults["unanswered"], faults["died"]]
                recovery = f"{max(took):.2f} s" if len(took) == len(figure.rounds) else "over 10 s"
                yield [_title(figure), _rate(figure), *(f"{n:,}" for n in counts), recovery]

    heads = ["stack", "req/s", "reset or cut off", "error status", "never answered"]
    return table([*heads, "processes that died", "slowest recovery"], rows())


def faster_than_ours(figures: Figures) -> str:
    """Ours, and each server of its framework that beats it behind nginx in either workload."""

    def rows() -> Iterator[list[str]]:
        for framework, title in FRAMEWORKS.items():
            ours = f"ours-{framework}"
            for figure in figures.ranked(PROXIED, "hello"):
                name, wait = (
                    figure.contender.name,
                    figures.get(figure.contender.name, PROXIED, "wait"),
                )
                best = max(figures.ratio(name, ours, PROXIED, w) or 0 for w in ("hello", "wait"))
                if wait and figure.contender.title.startswith(title) and (best > 1 or name == ours):
                    memory = times(figures.ratio(name, ours, PROXIED, "hello", "idle_mb"))
                    row = [_title(figure), number(figure.rate), number(wait.rate)]
                    yield [*row, f"{wait.faults.total():,}", memory]

    heads = ["server", "small reply, req/s", "100 ms wait, req/s", "errors at the wait"]
    return table([*heads, "idle memory, times ours"], rows())


def contenders(figures: Figures) -> str:
    def rows() -> Iterator[list[str]]:
        for name, entry in figures.contenders.items():
            if (record := figures.results.contenders.get(name)) and entry not in WORKER_COUNTS:
                if "failure" in record:
                    state = f"**not built:** {text(record['failure'])}"
                else:
                    state = ", ".join(map(" ".join, record["versions"].items()))
                yield [f"`{name}`", entry.title, state, entry.note]

    return table(["name", "server", "versions", "note"], rows())


def _title(figure: Figure) -> str:
    entry = figure.contender
    return f"**{entry.title}**" if entry.name.startswith("ours") else entry.title


def _rate(figure: Figure) -> str:
    low, high = map(number, figure.spread)
    mark = " †" if (figure.median("wrk_busy") or 0) > WRK_LIMIT else ""
    return f"{number(figure.rate)} ({low}-{high}){mark}"


def _columns(figure: Figure) -> list[str]:
    errors = [f"{count:,} {kind}" for kind, count in sorted(figure.faults.items())]
    if figure.failures:
        errors.append(f"failed in {len(figure.failures)} of the rounds: {text(figure.failures[0])}")
    p50, p99, *costs = (
        number(figure.median(name)) for name in ("p50_ms", "p99_ms", "cpu_us", "idle_mb", "mb")
    )
    return [_rate(figure) if figure.rounds else "-", p50, p99, ", ".join(errors) or "0", *costs]
