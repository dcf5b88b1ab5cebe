"""Import the modules that are named, and print as JSON what else that did.

Standard input names other packages' modules. They load first, as what they do is their own affair.
"""

import _thread
import atexit
import json
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from importlib import import_module

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
EVENTS = ("os.fork", "os.mkdir", "os.putenv", "os.unsetenv", "socket.bind", "subprocess.Popen")
SPIED_ON = [
    (atexit, "register"),
    (os, "register_at_fork"),
    (signal, "signal"),
    (threading.Thread, "start"),
    (_thread, "start_new_thread"),
]
MISSING = object()
done = []


def audit(event, arguments):
    if event in EVENTS:
        done.append(f"calls {event}")
    elif event == "open" and arguments[2] & WRITING:
        done.append("opens a file for writing")


def spy_on(owner, name):
    setattr(owner, name, lambda *_, **__: done.append(f"calls {owner.__name__}.{name}"))


def attributes(modules):
    """Those of each module and of its classes, and the hooks that are kept in lists."""
    found = {}
    for name, module in modules.items():
        for key, value in list(vars(module).items()):
            found[f"{name}.{key}"] = value
            if issubclass(type(value), type) and vars(value).get("__module__") == name:
                found |= {f"{name}.{key}.{inner}": x for inner, x in vars(value).items()}
    for name, hooks in {"sys.meta_path": sys.meta_path, "logging": logging.root.handlers}.items():
        found |= {f"{name}[{number}]": hook for number, hook in enumerate(hooks)}
    return found


def patches(before, after):
    for name in sorted(before.keys() | after.keys()):
        is_pythons_own = name.endswith(("__annotations__", "__warningregistry__"))
        if before.get(name, MISSING) is not after.get(name, MISSING) and not is_pythons_own:
            yield f"patches {name}"


def main():
    for name in sys.stdin.read().split():
        with suppress(ImportError):  # some are made by another, and have no file
            import_module(name)
    for owner, name in SPIED_ON:
        spy_on(owner, name)
    sys.addaudithook(audit)
    others = {name: x for name, x in sys.modules.items() if hasattr(x, "__dict__")}
    before, faults = attributes(others), []
    for name in sys.argv[1:]:
        try:
            import_module(name)
        except Exception as error:
            done.append(f"raises {error!r}")
        faults += [f"{name} {what}" for what in done]
        done.clear()
    faults += patches(before, attributes(others))
    print(json.dumps({"faults": faults, "loaded": list(sys.modules)}))


main()
