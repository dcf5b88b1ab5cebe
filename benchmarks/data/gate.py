"""How often `make compare` fails a change that harms the database, and passes a harmless one."""

import subprocess
from collections.abc import Callable
from pathlib import Path

from benchmarks.compare import judge
from benchmarks.data import desk
from benchmarks.stacks import generate

TASK = """
Reader.tasks += [lambda user: user.client.get(f"/by_author/{random.randrange(99)}", name="/new")]
"""


def _drop_an_index(root: Path, _framework: str) -> None:
    desk.add_migration(root, 2, "DROP INDEX reviews_book_id_id_idx")


def _add_a_scan(root: Path, framework: str) -> None:
    desk.add_route(root, framework, "by_author", "SELECT id FROM books WHERE author = 'Ann ' || :n")
    with (root / "loadtest/locustfile.py").open("a") as locustfile:
        locustfile.write(TASK)


def _add_a_column(root: Path, _framework: str) -> None:
    desk.add_migration(root, 2, "ALTER TABLE books ADD year int; CREATE INDEX ON books (year)")


CHANGES: dict[str, tuple[Callable[[Path, str], None], str]] = {
    "a dropped index": (_drop_an_index, "fail"),
    "a new route that scans": (_add_a_scan, "fail"),
    "a new column with an index": (_add_a_column, "pass"),
}


def measure(framework: str, runs: int, verbose: bool) -> list[bool]:
    met = []
    with generate(framework, database="postgres") as service:
        root = service.root

        def git(*words: str) -> None:
            identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.test"]
            subprocess.run(["git", *identity, *words], cwd=root, check=True)

        git("init", "-q")
        git("add", "-A")
        git("commit", "-qm", "Base")
        for name, (change, verdict) in CHANGES.items():
            change(root, framework)
            right = 0
            for _ in range(runs):
                result, output, seconds = desk.make(root, "compare", "BASE=HEAD")
                has_index = bool((result["diagnosis"] or {}).get("index"))
                is_right = result["verdict"] == verdict and has_index == (verdict == "fail")
                right += is_right
                print(f"  {result['verdict']} in {seconds:.0f} s", flush=True)
                if verbose or not is_right:
                    print(output, flush=True)
            met.append(judge(f"{name}: {verdict} in {right} of {runs}", right == runs))
            git("checkout", "-q", ".")
            git("clean", "-qfd")
    return met
