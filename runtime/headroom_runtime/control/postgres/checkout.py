"""One version of the project, and the programs of its own that change a database."""

import ast
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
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

    @cached_property
    def schema_inputs(self) -> object:
        """Whatever of this version may change its tables."""
        apps = migration_files.hashes(self.root, _CHOOSES_APPS) if self.own_command else {}
        return self.own_command, self._with_imports(migration_files.migrations(self.root)), apps

    def function_inputs(self, function: str) -> object:
        """Whatever of this version may change the rows that the user's function adds."""
        module = function.partition(":")[0]
        return self._with_imports(migration_files.hashes(self.root, _module(module)))

    def _with_imports(self, files: dict[str, str]) -> dict[str, str]:
        # Alembic's env.py imports the models only to write new migrations.
        code = (name for name in files if name.endswith(".py") and not name.endswith("/env.py"))
        patterns = {_module(name) for file in code for name in self._imports(file)}
        return files | migration_files.hashes(self.root, "|".join(patterns))

    def _imports(self, file: str) -> Iterator[str]:
        with suppress(SyntaxError):  # it is reported when the file is run
            for node in ast.walk(ast.parse((self.root / file).read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    package = file.split("/")[: -node.level] if node.level else []
                    module = ".".join([*package, *filter(None, [node.module])])
                    yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _module(name: str) -> str:
    """A pattern for its file."""
    return rf"(src/)?{re.escape(name.replace('.', '/'))}(/__init__)?\.py"
