"""Fill in the two pages. The result is the text of each file, by its path under docs/."""

import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.shootout.contenders import CONTENDERS
from benchmarks.shootout.entries import Contender
from benchmarks.shootout.page import charts, tables
from benchmarks.shootout.page.figures import Figures
from benchmarks.shootout.page.markdown import MISSING, number, times
from benchmarks.shootout.results import Results
from benchmarks.shootout.workloads import DATABASE, JOBS, SWEEP

TEMPLATES = {
    "shootout.md": Path(__file__).with_name("template.md"),
    "shootout-results.md": Path(__file__).with_name("results.md"),
}


def draw(results: Results, contenders: Sequence[Contender] = CONTENDERS) -> dict[str, str]:
    figures = Figures(results, contenders)
    parts = _parts(figures)

    def fill(match: re.Match[str]) -> str:
        name, *arguments = match[1].split()
        return _figure(figures, name, *arguments) if arguments else str(parts[name])

    return {
        **{page: re.sub(r"(?s){{(.+?)}}", fill, t.read_text()) for page, t in TEMPLATES.items()},
        **{f"images/shootout-{w}.svg": charts.bars(figures, w) for w in ("hello", "wait", "read")},
        "images/shootout-sweep.svg": charts.sweep(figures),
    }


def _parts(figures: Figures) -> dict[str, object]:
    results = figures.results
    choices, fewest = results.choices, figures.fewest_rounds()
    most = max((key[3] for key in results.cells), default=0)
    revisions = sorted({c["revision"] for c in results.contenders.values() if c.get("revision")})
    by_length: dict[int, list[str]] = {}
    for name, job in JOBS.items():
        by_length.setdefault(choices.seconds_of(job), []).append(f"`{name}`")
    return results.about | {
        "seed": choices.seed,
        "open_files": number(results.about["open_files"]),
        "somaxconn": number(results.about["somaxconn"]),
        "rounds": most if fewest == most else f"{fewest} to {most}",
        "revision": " and ".join(revisions) or "unknown",
        "lengths": "; ".join(f"{s} s for {', '.join(by_length[s])}" for s in sorted(by_length)),
        **{name: tables.workloads(figures, [name]) for name in ("hello", "wait", "cpu")},
        "database": tables.workloads(figures, DATABASE),
        "sweep": tables.workloads(figures, SWEEP),
        "flood": tables.flood(figures),
        "workers": tables.workers(figures),
        "faster_than_ours": tables.faster_than_ours(figures),
        "contenders": tables.contenders(figures),
    }


def _figure(figures: Figures, of: str, group: str, workload: str, *names: str) -> str:
    """`{{rate nginx wait bjoern}}` is a median. With two contenders it is their ratio."""
    if workload not in JOBS or not set(names) <= set(figures.contenders):
        raise SystemExit(f"a page names no such figure: {workload} {' '.join(names)}")
    if len(names) == 2:
        return times(figures.ratio(names[0], names[1], group, workload, of))
    figure = figures.get(names[0], group, workload)
    return number(figure.median(of)) if figure else MISSING
