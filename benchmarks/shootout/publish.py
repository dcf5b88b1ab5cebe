"""Draw a run's page beside its results or, given no run, docs/shootout.md again."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.shootout.contenders import CONTENDERS
from benchmarks.shootout.page.files import draw
from benchmarks.shootout.plan import Choices, plan
from benchmarks.shootout.results import Results
from benchmarks.shootout.workloads import JOBS
from benchmarks.stacks import ROOT

COMMITTED = Path("benchmarks/shootout/results.jsonl")


def shortfall(results: Results) -> str | None:
    """How it is less than a default run. A failure that was recorded is a result."""
    choices = results.choices
    if any(choices.seconds_of(job) < job.seconds for job in JOBS.values()):
        return f"its cells last only {choices.seconds} s"
    missing = [
        heat.key(job)
        for heat in plan(CONTENDERS, Choices(choices.seed))
        for job in heat.jobs
        if heat.key(job) not in results.cells
        and "failure" not in results.contenders.get(heat.contender.name, {})
    ]
    return f"it lacks {len(missing)} cells, such as {missing[0]}" if missing else None


def main(arguments: Sequence[str], root: Path = ROOT) -> None:
    parser = argparse.ArgumentParser(prog="make shootout-page", description=__doc__)
    parser.add_argument("run", type=Path, nargs="?", help="a results file")
    parser.add_argument("--publish", action="store_true", help="make it the committed one")
    parser.add_argument("--partial", action="store_true", help="even if less than a default run")
    options = parser.parse_args(arguments)
    results = Results.read(options.run or root / COMMITTED)
    files = draw(results)
    folder = root / "docs"
    if options.run and options.publish:
        if not options.partial and (lack := shortfall(results)):
            raise SystemExit(
                f"{options.run} is not a full run: {lack}. Add --partial to publish it."
            )
        results.write(root / COMMITTED)
    elif options.run:
        folder = options.run.with_suffix("" if options.run.suffix else ".page")
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    print(folder / "shootout.md")


if __name__ == "__main__":
    main(sys.argv[1:])
