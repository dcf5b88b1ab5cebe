"""Make this project take each package from where the app took it, or refuse.

Anyone can publish a package on the public index under the name of a private one.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from headroom_runtime.control.adoption.packages.declared import DeclaredSources, Index
from headroom_runtime.errors import ConfigError
from headroom_runtime.tooling.undo import restoring
from headroom_runtime.tooling.uv import as_toml, name_of, public_index, table, toml_or_empty

ARCHIVES = (".whl", ".tar.gz", ".tar.bz2", ".tgz", ".zip")
URL = re.compile(r"(?P<scheme>[\w+]+://)((?P<login>[^/]*)@)?(?P<host>[^/]*)(?P<path>.*)")
HOST = re.compile(r"([\w.-]+|\[[\w:]+\])(:\d+)?")
# A query, a variable, or a long run of mixed letters and digits.
TOKEN_IN_PATH = re.compile(r"[?$]|/(?=\w*[a-z])(?=\w*[A-Z])(?=\w*\d)[A-Za-z\d]{16,}/")
OVERRIDES = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_INDEX_STRATEGY")
OVERRIDES_ALL = ("UV_NO_CONFIG", "UV_NO_SOURCES", "UV_CONFIG_FILE")
DECLARE = "under [[tool.uv.index]] in this project's pyproject.toml"


class Origins:
    def __init__(self, declared: DeclaredSources, root: Path, copied: Collection[Path]) -> None:
        self.declared, self.source, self.root = declared, declared.source, root
        self._copied = {self.source / file for file in copied}
        self._settings = table(toml_or_empty(root / "pyproject.toml"), "tool.uv")
        self._own_indexes = self._settings.get("index", [])
        self.inside: set[str] = set()  # paths that the image's build needs
        self.outside: set[str] = set()  # paths that it cannot have
        self.remote: set[str] = set()
        self.logins: list[str] = []  # the variables that give them
        self.indexes: list[Index] = []
        self._is_public_allowed = True
        if declared.indexes or declared.no_index:
            self._choose_indexes()
        self.has_indexes = bool(self.indexes or self._own_indexes)
        self._check_scripts()

    def locate(self, given: str, origin: str) -> str:
        """A package's URL without its login, or its path as seen from this project."""
        given = re.sub(r"^((git\+)?)(git@[\w.-]+):/?", r"\1ssh://\3/", given)  # as git shortens it
        if given.startswith("git+file:"):
            self.outside.add(given)
            return given
        if path := _as_path(given, self.source):
            if not path.exists():
                raise ConfigError(f"{origin} takes a package from {path}, which does not exist")
            return self._place(path, any(file.is_relative_to(path) for file in self._copied))
        url, _ = _without_login(given, origin)
        self.remote.add(url)
        return url

    def _place(self, path: Path, is_copied: bool) -> str:
        is_inside = is_copied and path.is_relative_to(self.source)
        place = os.path.relpath(path, self.source if is_inside else self.root)
        (self.inside if is_inside else self.outside).add(place)
        return f"./{place}" if is_inside else place

    def _choose_indexes(self) -> None:
        declared, own = self.declared, self._own_indexes
        given = [x for x in declared.indexes if x.is_flat or not declared.no_index]
        self._is_public_allowed = not (declared.no_index or any(x.is_default for x in given))
        named = {x.get("index") for entries in declared.sources.values() for x in entries}
        for index in (each for one in given for each in self._resolve_index(one)):
            if index.url.rstrip("/") == public_index():
                self._is_public_allowed |= not index.is_explicit
                if index.name not in named:
                    continue
                index.is_explicit = True
            known = [(x.get("url", ""), x.get("name")) for x in own]
            known += [(x.url, x.name) for x in self.indexes]
            names = [name for url, name in known if url.rstrip("/") == index.url.rstrip("/")]
            if not names or index.name not in ("", *names):
                self._add(index, {name for _, name in known})
        # The first that has a name is the only one asked, and a folder is never the public index.
        self.indexes.sort(key=lambda index: (index.is_default, _is_remote(index)))
        if declared.no_index and not self.indexes and not own:
            raise ConfigError("it has --no-index, and no --find-links folder with packages in it")

    def _add(self, index: Index, names: Collection[str]) -> None:
        label = min(_hosts(index.url), default=Path(index.url).name)
        stem = index.name or re.sub(r"[^a-zA-Z0-9]+", "-", label).strip("-") or "local"
        candidates = (stem, *(f"{stem}-{number}" for number in range(2, len(names) + 2)))
        index.name = next(name for name in candidates if name not in names)
        self.indexes.append(index)
        if index.needs_login:
            variable = "UV_INDEX_" + re.sub(r"\W", "_", index.name).upper()
            self.logins.append(f"{variable}_USERNAME and {variable}_PASSWORD")
            user, _, password = index.login.partition(":")
            if user and "${" not in index.login:  # for this run alone
                os.environ.setdefault(f"{variable}_USERNAME", unquote(user))
                os.environ.setdefault(f"{variable}_PASSWORD", unquote(password))

    def _resolve_index(self, index: Index) -> Iterator[Index]:
        is_variable = re.fullmatch(r"\$\{?\w+\}?", index.url)
        given = os.path.expandvars(index.url) if is_variable else index.url
        if not (folder := _as_path(given, index.folder)):
            url, login = _without_login(given, index.origin)
            self.remote |= {url.rstrip("/")} - {public_index()}
            needs_login = index.needs_login or bool(login)
            yield replace(index, url=url, login=os.path.expandvars(login), needs_login=needs_login)
            return
        patterns = ("*",) if index.is_flat else ("*", "*/*")
        files = [file for pattern in patterns for file in sorted(folder.glob(pattern))]
        archives = [file for file in files if file.name.endswith(ARCHIVES)]
        pages = [] if index.is_flat else sorted(folder.glob("*/index.html"))
        if not archives and not pages:
            if index.origin == "PIP_FIND_LINKS":  # the machine's, and not this app's
                return
            raise ConfigError(f"{index.origin} takes packages from {folder}, which has none")
        place = self._place(folder, self._copied.issuperset(archives + pages))
        if pages:
            yield replace(index, url=place)
        # uv passes over a package's folder that has no index.html, and asks the next index.
        for flat in sorted({file.parent for file in archives} - {page.parent for page in pages}):
            url = f"{place}/{flat.relative_to(folder)}".removesuffix("/.")
            yield replace(index, url=url, is_flat=True)

    def _check_scripts(self) -> None:
        urls = [x.url for x in self.declared.indexes] + list(self.remote)
        urls += [x.get("url", "") for x in self._own_indexes]
        is_any_known = self.has_indexes or any(map(_is_remote, self.declared.indexes))
        for file, options in self.declared.options_in_scripts():
            hosts = _hosts(options)
            is_known = hosts <= _hosts(" ".join([public_index(), *urls]))
            if is_known and (hosts or is_any_known):  # it may name one by a variable
                continue
            raise ConfigError(
                f"{file} gives its installer an index that its requirements do not name. "
                f"Add that to its requirements.txt, or {DECLARE}"
            )

    def write(self, wanted: Collection[str]) -> None:
        text = self._index_tables(self.indexes)
        names = {x.name for x in self.indexes} | {x.get("name") for x in self._own_indexes}
        for name, entries in self.declared.sources.items():
            for entry in entries:
                index = entry.get("index", "")
                if index.lower() == "pypi" and index not in names:  # it needs no declaring
                    continue
                if "path" in entry and name not in wanted and not Path(entry["path"]).exists():
                    continue
                if entry.get("git", "").startswith("file:"):
                    self.outside.add(entry["git"])
                else:
                    for key in entry.keys() & {"git", "path", "url"}:
                        entry[key] = self.locate(entry[key], f"the source of {name}")
                text += as_toml(f"[[tool.uv.sources.{name}]]", entry)
        if not (text or self.has_indexes):
            return
        self._check_nothing_overrides()
        pyproject = self.root / "pyproject.toml"
        old = pyproject.read_text("utf-8-sig")
        if self.has_indexes and "index-strategy" not in self._settings:
            line = 'index-strategy = "first-index" # or a public package could beat a private one'
            old = old.replace("[tool.uv]\n", f"[tool.uv]\n{line}\n", 1)
        pyproject.write_text(f"{old.rstrip()}\n{text}", "utf-8")
        # uv would keep what it has locked from the public index.
        (self.root / "uv.lock").unlink(missing_ok=True)

    def _check_nothing_overrides(self) -> None:
        names = (*OVERRIDES, *OVERRIDES_ALL) if self.has_indexes else OVERRIDES_ALL
        found = [name for name in names if os.environ.get(name, "") not in ("", "first-index")]
        if self.has_indexes and (self.root / "uv.toml").exists():
            found.append("this project's uv.toml")
        if found:
            raise ConfigError(f"{found[0]} would override where its packages come from; remove it")

    def _index_tables(self, indexes: list[Index]) -> str:
        text = "".join(as_toml("[[tool.uv.index]]", _settings_of(index)) for index in indexes)
        has_default = any(each.get("default") for each in self._own_indexes)
        if indexes and not (self._is_public_allowed or has_default):
            # An entry of its own, since UV_DEFAULT_INDEX replaces this one.
            last = _settings_of(replace(indexes[-1], name=""))
            text += as_toml("[[tool.uv.index]] # no public index", last | {"default": True})
        return text

    def check(
        self, unlocked: str, lock_again: Callable[[], str], hashes: dict[str, set[str]]
    ) -> None:
        """Call once it is locked, with pyproject.toml as it was before the requirements."""
        locked = _locked(self.root / "uv.lock")
        private = _private_in_locks(self.source)
        for name, (registry, digests) in locked.items():
            differs = name in private or digests.isdisjoint(hashes.get(name, digests))
            if differs and registry == public_index():
                raise ConfigError(
                    f"{name} would come from the public index, and its lock file or hashes show "
                    f"that it had another. Add that index {DECLARE}, and give uv its login"
                )
        rivals = [x for x in self.indexes if _is_remote(x) and not x.is_explicit]
        if len(rivals) < 2 or all(index.is_ranked for index in rivals):
            return
        # pip ranks no index above another, and any of them may be a mirror of the public one.
        reverse = [index for index in self.indexes if index not in rivals] + rivals[::-1]
        with restoring(self.root, "pyproject.toml", "uv.lock"):
            text = unlocked.replace(self._index_tables(self.indexes), self._index_tables(reverse))
            (self.root / "pyproject.toml").write_text(text, "utf-8")
            (self.root / "uv.lock").unlink()
            other = {} if lock_again() else _locked(self.root / "uv.lock")
        for name in sorted(locked.keys() & other.keys()):
            (first, digests), (second, other_digests) = locked[name], other[name]
            if first != second and digests.isdisjoint(other_digests):
                raise ConfigError(
                    f"{first} and {second} have different packages named {name}. "
                    f"List both {DECLARE}, with the one to prefer first"
                )


def _is_remote(index: Index) -> bool:
    return "://" in index.url


def _hosts(text: str) -> set[str]:
    return set(re.findall(r"://(?:[^/\s]*@)?([\w.-]+)", text))


def _settings_of(index: Index) -> dict[str, Any]:
    settings = {
        "name": index.name,
        "url": index.url,
        "format": "flat" if index.is_flat else "",
        "explicit": index.is_explicit,
        # Some indexes tell a stranger that they have no such package, and uv would go on.
        "authenticate": "always" if index.needs_login else "",
    }
    return {key: value for key, value in settings.items() if value}


def _as_path(given: str, folder: Path) -> Path | None:
    given = re.sub(r"^(file:/*)?(\$\{PROJECT_ROOT\}|\{root:uri\})", ".", given)
    if given.startswith("file:"):
        given = unquote(re.sub(r"^file:(//(localhost)?)?", "", given))
    elif ":" in given.partition("/")[0]:
        return None
    return (folder / Path(given).expanduser()).resolve()


def _without_login(given: str, origin: str) -> tuple[str, str]:
    """No message repeats the URL."""
    url = URL.fullmatch(given)
    if not url or not HOST.fullmatch(url["host"]) or TOKEN_IN_PATH.search(url["path"]):
        raise ConfigError(
            f"{origin} has a URL that may hold a secret, which would be saved in pyproject.toml. "
            "Write it like https://user:password@host/path, with no other variable, token or query"
        )
    login = url["login"] or ""
    user = f"{login.partition(':')[0]}@" if login and "ssh" in url["scheme"] else ""
    return f"{url['scheme']}{user}{url['host']}{url['path']}", login


def _locked(file: Path) -> dict[str, tuple[str, set[str]]]:
    """Each package's index, and the hashes of its files."""
    locked: dict[str, tuple[str, set[str]]] = {}
    for package in toml_or_empty(file).get("package", []):
        files = [package.get("sdist", {}), *package.get("wheels", [])]
        registry = package["source"].get("registry", "").rstrip("/")
        _, digests = locked.setdefault(package["name"], (registry, set()))
        digests.update(each["hash"] for each in files if "hash" in each)
    return locked


def _private_in_locks(source: Path) -> set[str]:
    registries = {name: registry for name, (registry, _) in _locked(source / "uv.lock").items()}
    private = {name for name, at in registries.items() if at and at != public_index()}
    packages = toml_or_empty(source / "poetry.lock").get("package", [])
    return private | {name_of(package["name"]) for package in packages if "source" in package}
