"""Tell when the project's files have changed, for `serve --reload`."""

import glob
from contextlib import suppress
from pathlib import Path

WATCHED = ("src/**/*", "*.py", ".env", "nginx/custom/*.conf", "templates/**/*")
# In any other folder of code. Not every file, as an app may write to its own folder.
WATCHED_IN_PACKAGES = ("**/*.py", "**/*.html")
NOT_THE_APP = ("loadtest", "migrations", "runtime", "src", "tests")


class SourceWatch:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.seen = self._look()

    def changed(self) -> bool:
        before, self.seen = self.seen, self._look()
        return before != self.seen

    def _look(self) -> dict[Path, int]:
        times = {}
        folders = {path.parent.name for path in self.root.glob("[!.]*/*.py")} - {*NOT_THE_APP}
        more = (f"{glob.escape(name)}/{kind}" for name in folders for kind in WATCHED_IN_PACKAGES)
        for pattern in (*WATCHED, *more):
            for path in self.root.glob(pattern):
                with suppress(OSError):  # an editor's scratch file may be gone already
                    if path.is_file() and "__pycache__" not in path.parts:
                        times[path] = path.stat().st_mtime_ns
        return times
