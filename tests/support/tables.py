"""Read the manual's reference tables."""

import itertools
import re
from dataclasses import fields

from tests.support.projects import ROOT


def table(page, headings):
    """The second cell of each row, by its first, in the table that starts with `headings`."""
    text = (ROOT / "docs" / page).read_text()
    (rows,) = re.findall(rf"(?m)^\| {re.escape(headings)} \|.*\n\|-.*\n((?:\|.*\n)+)", text)
    return dict(row.replace("`", "")[2:-2].split(" | ")[:2] for row in rows.splitlines())


def assert_lists_the_settings(page, kind):
    """Every name, and every default but those that are off or derived. Gives all the defaults."""
    listed = {}
    for names, defaults in table(page, "setting | default").items():
        names = names.split(", ")
        listed |= zip(names, itertools.cycle(defaults.split(", ")))
    defaults = {field.name.upper(): field.default for field in fields(kind)}
    assert list(listed) == list(defaults)
    fixed = {name: text for name, text in listed.items() if defaults[name] is not None}
    assert kind.read(fixed) == kind()
    return listed
