"""Matches the load's routes, which a locustfile may name freely, with the server's."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from urllib.parse import unquote

_PLACEHOLDER = re.compile(r"(<[^>]*>|\{[^}]*\})")


def match(
    names: Iterable[str], paths: Mapping[str, str], templates: Collection[str]
) -> dict[str, str]:
    """The server's name for each of ours. `paths` has one path that each asked for."""
    found = {}
    for name in names:
        method, _, rest = name.partition(" ")
        path = unquote(paths.get(name) or rest.partition("?")[0])
        own = [template for template in templates if template.startswith(f"{method.upper()} /")]
        whole = [template for template in own if re.fullmatch(_pattern(template), path)]
        # Behind a prefix that the server does not see, only the end is the same.
        ends = [t for t in own if _fixed(t).strip("/") and re.search(f"{_pattern(t)}$", path)]
        if candidates := whole or ends:
            found[name] = max(candidates, key=lambda template: len(_fixed(template)))
    return found


def for_varied_urls(paths: Mapping[str, str], templates: Collection[str]) -> dict[str, str]:
    """The server's name for URLs that have no `name=`, where it has several, such as for ids."""
    urls = [name for name, path in paths.items() if name.partition("?")[0].endswith(f" {path}")]
    found = match(urls, paths, templates)
    counts = Counter(found.values())
    return {url: template for url, template in found.items() if counts[template] > 1}


def _fixed(template: str) -> str:
    return _PLACEHOLDER.sub("", template.partition(" ")[2])


def _pattern(template: str) -> str:
    parts = _PLACEHOLDER.split(template.partition(" ")[2])
    for index, part in enumerate(parts):
        if index % 2 == 0:
            parts[index] = re.escape(part)
        else:
            parts[index] = ".*" if re.search(r"^<path:|:path}$", part) else "[^/]+"
    return "".join(parts)
