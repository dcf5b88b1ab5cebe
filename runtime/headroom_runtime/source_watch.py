"""Tell when the project's files have changed, for `serve --reload`."""

from contextlib import suppress
from pathlib import Path

WATCHED = ("src/**/*", "*.py", ".env", "nginx/custom/*.conf")


class SourceWatch:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.seen = self._look()

    def changed(self) -> bool:
        before, self.seen = self.seen, self._look()
        return before != self.seen

    def _look(self) -> dict[Path, int]:
        times = {}
        for pattern in WATCHED:
            for path in self.root.glob(pattern):
                with suppress(OSError):  # an editor's scratch file may be gone already
                    if path.is_file() and "__pycache__" not in path.parts:
                        times[path] = path.stat().st_mtime_ns
        return times
