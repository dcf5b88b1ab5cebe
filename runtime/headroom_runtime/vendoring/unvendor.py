"""Delete a service's copies of the two packages, and depend on them at a git ref."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomlkit

from headroom_runtime.errors import ConfigError
from headroom_runtime.project import find_project, read_toml
from headroom_runtime.tooling.programs import exit_on_errors
from headroom_runtime.tooling.undo import restoring
from headroom_runtime.tooling.uv import name_of, sync
from headroom_runtime.vendoring import load_tool
from headroom_runtime.vendoring.copies import LOAD_PROJECT, Copies

# Patterns, so that cruft also leaves out the files that later versions add.
NOT_FOR_CRUFT = ["runtime", "nginx/*.conf", "loadtest/src"]
NOT_FOR_CRUFT += [LOAD_PROJECT, "loadtest/LICENSE", "loadtest/README.md"]


def git_address(given: str) -> str:
    """As a requirement has it. It takes what `git clone` does, followed by @ and a ref."""
    url, _, ref = given.strip().removeprefix("git+").rpartition("@")
    if url and (folder := Path(url).expanduser()).is_dir():
        url = folder.resolve().as_uri()
    url = re.sub(r"^([\w.-]+@[\w.-]+):/?", r"ssh://\1/", url)
    is_url = re.fullmatch(r"(https?|ssh|file)://[\w.:@%-]*/[\w./~%+-]+", url, re.ASCII)
    if not (is_url and re.fullmatch(r"\w[\w./+-]*", ref, re.ASCII)):
        raise ConfigError(
            "FROM must be the template's git URL or folder, then @ and a tag, branch or commit; "
            "write it like FROM=https://git.example.com/team/headroom.git@v0.3.0"
        )
    if urlsplit(url).password or (url.startswith("http") and urlsplit(url).username):
        raise ConfigError(
            "FROM has a login in it, which would be saved in pyproject.toml; "
            "give that to git's credential helper, or use an ssh URL"
        )
    return f"git+{url}@{ref}"


def _runtime_bounds(root: Path) -> set[str]:
    project = read_toml(root / "runtime/pyproject.toml")["project"]
    lists = (project["dependencies"], *project["optional-dependencies"].values())
    return {need for needs in lists for need in needs if "<" in need}


def _depend_on(address: str, root: Path, has_copies: bool) -> None:
    document: Any = tomlkit.parse((root / "pyproject.toml").read_text("utf-8-sig"))
    needs, tool = document["project"]["dependencies"], document["tool"]
    if "headroom-runtime" not in (names := [name_of(need) for need in needs]):
        raise ConfigError(
            "pyproject.toml does not depend on headroom-runtime; take that from `cruft diff` first"
        )
    at = names.index("headroom-runtime")
    # A direct reference, so that no installer looks for the name on an index.
    needs[at] = f"{needs[at].partition('@')[0].strip()} @ {address}#subdirectory=runtime"
    if has_copies:
        for repeated in _runtime_bounds(root) & set(needs):
            needs.remove(repeated)
        tool.get("uv", {}).get("sources", {}).pop("headroom-runtime", None)
        skipped = tool.setdefault("cruft", tomlkit.table()).setdefault("skip", tomlkit.array())
        skipped.extend([name for name in NOT_FOR_CRUFT if name not in skipped])
        skipped.multiline(True)
    (root / "pyproject.toml").write_text(tomlkit.dumps(document), "utf-8")


def unvendor(given: str, root: Path) -> None:
    address = git_address(given)
    copies = Copies(root) if (root / "runtime/headroom_runtime").exists() else None
    if copies and (changes := copies.changes()):
        raise ConfigError(
            "nothing was changed, as these changes to the copies would be lost:\n  "
            + "\n  ".join(changes)
            + '\nTo keep them, see "If you have edited a copy" in docs/packages.md.'
        )
    with restoring(root, "pyproject.toml", "uv.lock", LOAD_PROJECT, "loadtest/uv.lock") as undo:
        _depend_on(address, root, bool(copies))
        if copies:
            python = read_toml(root / "pyproject.toml")["project"]["requires-python"]
            added = copies.added_to_the_load_tool().decode()
            text = load_tool.PROJECT.format(python=python, added=added)
            (root / LOAD_PROJECT).write_text(text, "utf-8")
        problem = "the packages cannot be installed from there"
        sync(root, problem, "--upgrade-package=headroom-runtime")  # the ref may be a branch
        load_tool.follow_the_runtime(root)
        sync(root, problem, "--project=loadtest")
        undo.pop_all()
    if copies:
        copies.delete()
        print(f"Deleted the copies: {len(copies.digests)} files.")
    print(f"The service now depends on headroom-runtime and headroom-loadtest at {address}")
    print("Next: run `make test capacity`, and commit, with both uv.lock files.")


if __name__ == "__main__":
    with exit_on_errors("unvendor: "):
        unvendor(os.environ.get("HEADROOM_FROM", ""), find_project().root)
