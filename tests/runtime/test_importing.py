"""Importing a module does nothing, so no order of imports is needed for the runtime to work."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.files import write
from tests.support.imports import modules_of
from tests.support.projects import ENVIRON, ROOT

WATCHER = Path(__file__).with_name("watched_import.py")
BUSY = {
    "exits.py": "import atexit; atexit.register(print)",
    "forks.py": "import os; os.register_at_fork(before=print)",
    "needs.py": "import os; os.environ['HEADROOM_RUN']",
    "patches.py": "import csv; csv.Sniffer.sniff = csv.reader = None",
    "quiet.py": "import concurrent.futures.thread",  # this has handlers of its own
    "starts.py": "import threading; threading.Thread().start()",
    "writes.py": "open(__file__ + '.log', 'w').close()",
}


def effects_of_importing(package, folder):
    names = [f"{package.name}.{name}".rstrip(".") for name in modules_of(package)]
    command = [sys.executable, "-B", "-P", WATCHER, *(x for x in names if "__main__" not in x)]
    environ = {name: value for name, value in ENVIRON.items() if not name.startswith("HEADROOM_")}
    environ["PYTHONPATH"] = str(package.parent)

    def watch(others):
        options = {"input": " ".join(others), "env": environ, "cwd": folder, "text": True}
        return json.loads(subprocess.check_output(command, **options))

    loaded = watch([])["loaded"]
    return watch(name for name in loaded if name.partition(".")[0] != package.name)["faults"]


def test_importing_the_runtime_does_nothing(tmp_path):
    effects = effects_of_importing(ROOT / "runtime/headroom_runtime", tmp_path)
    assert not effects, "\n".join(effects)


def test_each_effect_is_found(tmp_path):
    assert effects_of_importing(write(tmp_path / "busy", BUSY), tmp_path) == [
        "busy.exits calls atexit.register",
        "busy.forks calls os.register_at_fork",
        "busy.needs raises KeyError('HEADROOM_RUN')",
        "busy.starts calls Thread.start",
        "busy.writes opens a file for writing",
        "patches csv.Sniffer.sniff",
        "patches csv.reader",
    ]
