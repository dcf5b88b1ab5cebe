"""The files that the template copied into a service, checked against the list that it wrote."""

import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from shutil import rmtree

from headroom_runtime.errors import ConfigError

MANIFEST = "runtime/copies.sha256"
PACKAGES = ("runtime/headroom_runtime", "loadtest/src")
LOAD_PROJECT = "loadtest/pyproject.toml"
# What `uv add --project loadtest` has put after the load tool's last dependency.
ADDED = re.compile(rb'^    "locust[^\n]*\n((?:    .*\n)*)\]', re.MULTILINE)


class Copies:
    def __init__(self, root: Path) -> None:
        try:
            lines = (root / MANIFEST).read_text("utf-8-sig").splitlines()
        except OSError as error:
            raise ConfigError(
                f"{MANIFEST} cannot be read ({error.strerror}), so edited copies cannot be told "
                "from the rest; restore it from git, or run `cruft update`"
            ) from None
        self.root = root
        self.digests = {line[66:]: line[:64] for line in lines if line.strip()}

    def _content(self, name: str) -> bytes:
        return (self.root / name).read_bytes().replace(b"\r\n", b"\n")

    def added_to_the_load_tool(self) -> bytes:
        found = ADDED.search(self._content(LOAD_PROJECT))
        return found[1] if found else b""

    def changes(self) -> list[str]:
        """What deleting them would lose."""
        # Through a link, or a path that leads out, they would be another project's files.
        root = self.root.resolve()
        places = (*PACKAGES, *self.digests)
        if elsewhere := [x for x in places if (root / x).resolve() != root / x.lstrip("/")]:
            return [f"kept elsewhere: {elsewhere[0]}"]
        edited = [name for name in self.digests if self._is_edited(name)]
        paths = (path for package in PACKAGES for path in (self.root / package).rglob("*"))
        files = (path for path in paths if path.is_file() or path.is_symlink())
        present = {str(path.relative_to(self.root)) for path in files}
        added = [x for x in present - set(self.digests) if not x.endswith((".pyc", ".DS_Store"))]
        return [f"edited: {name}" for name in edited] + [f"added: {x}" for x in sorted(added)]

    def _is_edited(self, name: str) -> bool:
        if not (self.root / name).exists():
            return False
        content = self._content(name)
        if name == LOAD_PROJECT and (found := ADDED.search(content)):
            content = content[: found.start(1)] + content[found.end(1) :]
        return sha256(content).hexdigest() != self.digests[name]

    def delete(self) -> None:
        for name in (self.digests.keys() - {LOAD_PROJECT}) | {MANIFEST}:
            (self.root / name).unlink(missing_ok=True)
        for folder in (*PACKAGES, "runtime/__pycache__"):
            rmtree(self.root / folder, ignore_errors=True)
        with suppress(OSError):  # it stays if the service keeps files of its own there
            (self.root / "runtime").rmdir()
