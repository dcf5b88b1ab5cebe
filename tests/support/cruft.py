"""Make a service with cruft, edit it, and compare what it stored."""

import json
import re
import sys

from tests.support.projects import ROOT, commit, copy_repository, git, run

RELEASES = {"0.1.0": "50dfc05", "0.2.0": "91f3994"}
LATEST_RELEASE = list(RELEASES.values())[-1]


def checkout(folder, release):
    """A clone of the template in that folder, whose main branch is at a release."""
    git(folder, "clone", "--quiet", ROOT, "template")
    git(folder / "template", "checkout", "--quiet", "-B", "main", release)
    return folder / "template"


def move_to_working_tree(template):
    """Commit the working tree on top of such a clone, and give the commit's hash."""
    git(template, "rm", "-r", "--quiet", ".")
    return git(copy_repository(template), "rev-parse", "HEAD").strip()


def cruft(folder, *arguments):
    return run([sys.executable, "-m", "cruft", *arguments], folder).stdout


def create(template, **answers):
    given = json.dumps({"project_slug": "shop", **answers})
    output = cruft(template.parent, "create", template, "--no-input", "--extra-context", given)
    assert "make dev" in output
    commit(template.with_name("shop"))
    return template.with_name("shop")


def change(file, pattern, replacement):
    text, count = re.subn(pattern, replacement, file.read_text(), count=1)
    assert count, (file, pattern)
    file.write_text(text)


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, item in items for at, leaf in leaves(item, (*path, key)).items()}
