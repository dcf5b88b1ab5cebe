"""Translate Poetry's constraints to the standard's, from JSON to JSON.

No service needs poetry-core, so uv runs this file in an environment that has only that.
"""

import json
import sys
from typing import Any

KEYS = ("version", "extras", "python", "platform", "markers")


def translated(name: str, entry: dict[str, Any], locked: list[str]) -> dict[str, Any]:
    from poetry.core.constraints.version import (  # type: ignore[import-not-found]
        Version,
        VersionUnion,
    )
    from poetry.core.factory import Factory  # type: ignore[import-not-found]

    dependency = Factory.create_dependency(name, {x: entry[x] for x in KEYS if x in entry})
    allowed = dependency.constraint
    if isinstance(allowed, VersionUnion) and "|" in dependency.pretty_constraint:
        # The standard has no "or". Poetry installs the locked version, or else the newest.
        in_use = [x for x in allowed.ranges if any(x.allows(Version.parse(v)) for v in locked)]
        dependency = dependency.with_constraint((in_use or allowed.ranges)[-1])
    requirement, _, marker = dependency.to_pep_508().partition(" ; ")
    specifier = requirement.partition(" ")[2].strip("()")
    return entry | {"specifier": specifier} | ({"marker": marker} if marker else {})


def main() -> None:
    entries = []
    for name, entry, locked in json.load(sys.stdin):
        try:
            entries.append((name, translated(name, entry, locked)))
        except (ValueError, TypeError, AttributeError) as error:
            sys.exit(f"{name}: {error}")
    json.dump(entries, sys.stdout)


if __name__ == "__main__":
    main()
