"""Read the app's own code, as against its libraries', and follow its calls by name."""

import ast
import inspect
import linecache
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
NOT_ITS_OWN = {"site-packages", "dist-packages", "headroom_runtime"}


@cache
def is_own(filename: str) -> bool:
    path = Path(filename).resolve()
    is_inside = path.is_relative_to(Path.cwd()) and not path.is_relative_to(
        sys.base_prefix + "/lib"
    )
    return is_inside and path.suffix == ".py" and NOT_ITS_OWN.isdisjoint(path.parts)


def attributes(thing: object) -> dict[str, Any]:
    """Without waking a lazy object or a proxy, as `vars` would."""
    with suppress(AttributeError):
        return dict(object.__getattribute__(thing, "__dict__"))
    return {}


def _file_of(module: object) -> Any:
    with suppress(AttributeError):
        return object.__getattribute__(module, "__dict__").get("__file__")
    return None


def own_modules() -> dict[str, ModuleType]:
    """Those that are loaded, by file."""
    # A copy of each one's variables would touch, and so unshare, a preloaded worker's pages.
    files = {_file_of(each): each for each in list(sys.modules.values())}
    return {file: module for file, module in files.items() if file and is_own(file)}


def code_of(thing: Any) -> CodeType | None:
    """Of a function, behind its decorators."""
    if type(thing) is partial:
        return code_of(thing.func)
    if type(thing) in (FunctionType, MethodType):
        return getattr(inspect.unwrap(thing), "__code__", None)
    return None


def last_name(node: ast.AST) -> str:
    """It is "sleep" for `sleep`, `time.sleep` and a call of either."""
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def calls_in(nodes: Iterable[ast.AST]) -> list[ast.Call]:
    return [each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Call)]


class Sources:
    """A file is parsed only when it is needed, as a large app has thousands."""

    def __init__(self) -> None:
        self.file_of: dict[Function, str] = {}
        self._parsed: dict[str, list[Function]] = {}

    @cached_property
    def texts(self) -> dict[str, str]:
        return {file: "".join(linecache.getlines(file)) for file in own_modules()}

    @cached_property
    def _files_that_define(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for file, text in self.texts.items():
            for name in re.findall(r"\bdef (\w+)", text):
                files[name].append(file)
        return files

    def functions_in(self, file: str) -> list[Function]:
        if file not in self._parsed:
            tree = ast.parse("".join(linecache.getlines(file)))
            self._parsed[file] = [node for node in ast.walk(tree) if isinstance(node, Function)]
            self.file_of |= dict.fromkeys(self._parsed[file], file)
        return self._parsed[file]

    def function_of(self, code: CodeType) -> Function | None:
        for function in self.functions_in(code.co_filename):
            first = [*getattr(function, "decorator_list", ()), function][0]
            if first.lineno == code.co_firstlineno:
                return function
        return None

    def callees(self, call: ast.Call, caller: Function) -> list[Function]:
        """Those of that name in the caller's file, or else the only one in the app."""
        name, file = last_name(call), self.file_of[caller]
        files = self._files_that_define.get(name, []) if is_own(file) else []
        if file not in files and len(files) != 1:
            return []
        functions = self.functions_in(file if file in files else files[0])
        return [function for function in functions if getattr(function, "name", "") == name]

    def reached(self, functions: Iterable[Function]) -> Iterator[Function]:
        """Those, and all that they call."""
        waiting, seen = list(functions), set()
        while waiting:
            if (function := waiting.pop()) not in seen:
                seen.add(function)
                yield function
                waiting += (
                    x for call in calls_in([function]) for x in self.callees(call, function)
                )

    def place(self, function: Function) -> str:
        file = Path(self.file_of[function]).resolve().relative_to(Path.cwd())
        return f"{getattr(function, 'name', 'a lambda')} in {file}"
