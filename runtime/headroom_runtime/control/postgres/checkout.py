"""One version of the project, and the programs of its own that change a database."""

import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from headroom_runtime.errors import ConfigError
from headroom_runtime.project import find_project
from headroom_runtime.tooling import migration_files, stores

# Django's libraries bring migrations of their own.
_CHOOSES_APPS = r"(.*/)?settings(/.*|\w*)\.py|uv\.lock"


@dataclass(frozen=True)
class Checkout:
    root: Path
    programs: Path
    environ: Mapping[str, str]

    @property
    def own_command(self) -> str | None:
        """For its migrations."""
        return find_project(self.root).migrate

    @contextmanager
    def running(self, url: str, program: str, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
        """Both of its outputs go to one pipe."""
        root, is_own = find_project().root, program == "migrate" and self.own_command
        with stores.in_place_of_dotenv(url, root) as database:
            database |= stores.for_own_migrations(url, root) if is_own else {}
            process = subprocess.Popen(
                [self.programs / program, *arguments],
                cwd=self.root,
                env={**self.environ, **database, "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            try:
                yield process
            finally:
                process.terminate()
                process.wait()

    def run(self, url: str, what: str, program: str, *arguments: str) -> None:
        print(f"Running {what}", file=sys.stderr)
        with self.running(url, program, *arguments) as process:
            output = process.communicate()[0].decode(errors="replace")
        if process.returncode:
            raise ConfigError(f"{what} failed:\n{output.strip()[-3000:]}")

    def seed_inputs(self, function: str | None) -> object:
        """Whatever of this version may change its tables, or the rows that it puts in them."""
        command = self.own_command
        module = re.escape((function or "").partition(":")[0].replace(".", "/"))
        patterns = [rf"(src/)?{module}(\.py|/.*)"] if function else []
        patterns += [_CHOOSES_APPS] if command else []
        others = migration_files.hashes(self.root, "|".join(patterns))
        return command, function, migration_files.migrations(self.root), others
