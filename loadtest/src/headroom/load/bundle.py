"""Gathers the locustfile and its neighbours, for pods that have only the tool."""

import os
from pathlib import Path

from headroom.errors import CannotRun
from headroom.wire import messages
from headroom.wire.messages import Bundle
from headroom.wire.text import PASSWORD

_MOST_BYTES = 20_000_000


def pack(locustfile: Path | None) -> tuple[Bundle, str | None]:
    """Also returns the locustfile's name in the bundle. Hidden files, such as .env, stay here."""
    if not locustfile:
        return Bundle({}, messages.edition()), None
    locustfile = Path(os.path.normpath(locustfile.absolute()))
    # So that a path relative to the working folder means the same in the pod.
    root = Path.cwd() if locustfile.is_relative_to(Path.cwd()) else locustfile.parent
    files, size = {}, 0
    for place, folders, names in os.walk(locustfile.parent):
        folders[:] = [name for name in folders if _is_wanted(Path(place, name))]
        for path in (Path(place, name) for name in names):
            if path.is_file() and (_is_wanted(path) or path == locustfile):
                size += path.stat().st_size
                if size > _MOST_BYTES:
                    raise CannotRun(
                        f"{locustfile.parent} holds over {_MOST_BYTES // 10**6} MB, too much to "
                        "send to each pod; give the locustfile a folder of its own"
                    )
                try:
                    files[path.relative_to(root).as_posix()] = path.read_bytes()
                except OSError as error:
                    raise CannotRun(f"cannot read {path}: {error.strerror}") from None
    bundle = Bundle(files, messages.edition(), os.environ.get(PASSWORD, ""))
    return bundle, locustfile.relative_to(root).as_posix()


def _is_wanted(path: Path) -> bool:
    is_code_of_others = (path / "pyvenv.cfg").exists() or path.parts[-2:] == ("src", "headroom")
    return not (path.name.startswith(".") or path.name == "__pycache__" or is_code_of_others)
