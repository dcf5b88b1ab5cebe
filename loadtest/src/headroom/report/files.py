"""Writes the reports that were asked for, and shows the result on the terminal."""

import dataclasses
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from headroom.analysis import verdict
from headroom.errors import CannotRun
from headroom.options.settings import Settings
from headroom.report import helm, junit, markdown, terminal
from headroom.result import Result, read, to_json
from headroom.wire.text import masked


def _html(result: Result) -> str:
    from headroom.report.html import page  # slow to import, and most runs do without it

    return page.render(result)


_RENDERERS: dict[str, Callable[[Result], str | None]] = {
    "json": to_json,
    "html": _html,
    "markdown": markdown.render,
    "junit": junit.render,
    "values": helm.render,
}


def _files(settings: Settings) -> dict[str, Path]:
    return {flag: path for flag in _RENDERERS if (path := getattr(settings, flag))}


def refuse_unwritable(settings: Settings) -> None:
    """Asked before a run, so that a mistyped path does not cost its result."""
    files = _files(settings)
    for flag, path in files.items():
        nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
        if nearest.is_dir() == (nearest == path) or not os.access(nearest, os.W_OK):
            raise CannotRun(f"--{flag}: cannot write a file at {path}; choose another path")
        if list(files.values()).count(path) > 1:
            raise CannotRun(f"--{flag}: another report also goes to {path}; give each its own")


def spare_finished(settings: Settings, default_names: list[str]) -> Settings:
    """Where to write a drill that was cut short, so that an earlier, finished one is not lost."""
    try:
        if not settings.json or read(settings.json).has_reason(*verdict.CUT_SHORT):
            return settings
    except CannotRun:
        return settings
    beside: dict[str, Any] = {}
    for flag, path in _files(settings).items():
        if flag in default_names:
            beside[flag] = path.with_stem(f"{path.stem}-partial")
        elif flag != "values" and path.is_file():
            # Whoever named this file will read it, and must not take the old result for the new.
            shutil.copy(path, path.with_stem(f"{path.stem}-previous"))
    return dataclasses.replace(settings, **beside)


def _masked(value: Any) -> Any:
    """A saved result may hold whole URLs, anywhere."""
    if isinstance(value, dict):
        return {_masked(key): _masked(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_masked, value))
    return masked(value) if isinstance(value, str) else value


def publish(result: Result, settings: Settings) -> None:
    """One file that cannot be written does not stop the others."""
    result = msgspec.convert(_masked(msgspec.to_builtins(result)), Result)
    problems = []
    for flag, path in _files(settings).items():
        if (text := _RENDERERS[flag](result)) is None:
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            problems.append(f"--{flag}: cannot write {path}: {error.strerror}")
    terminal.show(result)
    if problems:
        raise CannotRun("; ".join(problems))
