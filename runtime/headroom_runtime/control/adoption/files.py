"""Sort an app's files into those to copy and those that stay behind."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from headroom_runtime.control.adoption.sensitive import has_sensitive_name, is_sensitive
from headroom_runtime.errors import ConfigError

# Tools' files at the top, some of which would beat ours, and what is built or fetched at any depth.
NOT_THE_APP = re.compile(
    r"\..*|requirements[^/]*\.(txt|in)|[^/]*\.(lock|dockerignore)|setup\.(py|cfg)"
    r"|uv\.toml|poetry\.toml|Pipfile|GNUmakefile|makefile"
    r"|(.*/)?(\.git|__pycache__|node_modules|[^/]*\.egg-info)(/.*)?",
    re.DOTALL,
)
IN_A_DATA_FOLDER = {"PG_VERSION", "WiredTiger", "ibdata1"}  # of PostgreSQL, MongoDB and MySQL


class AppFiles:
    def __init__(self, source: Path) -> None:
        listed, ignored = _listed(source)
        environments = {path.parent for path in listed if path.name == "pyvenv.cfg"}
        databases = {path.parent for path in listed if path.name in IN_A_DATA_FOLDER} - {Path()}
        skipped = environments | databases
        found = {
            path
            for path in listed
            if skipped.isdisjoint(path.parents) and not NOT_THE_APP.fullmatch(str(path))
        }
        self.folders = {path for path in found if (source / path).is_dir()}
        files = {path for path in found if (source / path).is_file()}
        links = {path for path in files if (source / path).is_symlink()}
        hidden = [Path(path.name) for path in source.glob(".*")]
        self.sensitive = databases | {path for path in files - links if is_sensitive(source, path)}
        self.sensitive |= {x for x in (*hidden, *links) if has_sensitive_name(source, x)}
        self.sensitive_and_ignored = {path for path in ignored if has_sensitive_name(source, path)}
        # A link is copied as the file that it leads to, so that must be one to copy.
        safe = {source / path for path in files - links - self.sensitive}
        self.links = {x for x in links - self.sensitive if (source / x).resolve() not in safe}
        self.wanted = sorted(files - self.sensitive - self.links)


def _listed(source: Path) -> tuple[list[Path], list[Path]]:
    """The files and the folders that are not entered; then what git ignores, which stays behind."""
    try:
        listed, ignored = _ask_git(source)
        if listed:
            return listed, ignored
    except (FileNotFoundError, subprocess.CalledProcessError):
        if (source / ".git").exists():
            raise ConfigError(
                f"git cannot say what {source} ignores; make `git status` work there first"
            ) from None
    if not shutil.which("git"):
        if any(source.rglob(".gitignore")):
            raise ConfigError(f"only git can say what {source} ignores; install it")
        paths = (path for path in source.rglob("*") if path.is_file() or path.is_symlink())
        return [path.relative_to(source) for path in paths], []
    with tempfile.TemporaryDirectory() as empty:  # a .gitignore counts outside a repository too
        subprocess.run(["git", "init", "--quiet", "--bare", empty], check=True)
        return _ask_git(source, f"--git-dir={empty}", "--work-tree=.")


def _ask_git(source: Path, *options: str) -> tuple[list[Path], list[Path]]:
    def ask(*flags: str) -> list[Path]:
        command = ["git", *options, "ls-files", "-z", "--others", "--exclude-standard", *flags]
        names = subprocess.run(command, cwd=source, capture_output=True, check=True).stdout
        return [Path(os.fsdecode(name)) for name in names.split(b"\0") if name]

    return ask("--cached"), ask("--ignored", "--directory")
