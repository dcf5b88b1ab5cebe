"""Run a command. With no DATABASE_URL, give it a local PostgreSQL, and stop that afterwards."""

import argparse
import os
import signal
import subprocess
import sys
from pathlib import Path

from headroom_runtime.errors import ConfigError
from headroom_runtime.postgres import local
from headroom_runtime.postgres.settings import DatabaseSettings
from headroom_runtime.project import find_project


def run(command: list[str], url: str) -> int:
    child = subprocess.Popen(command, env={**os.environ, "DATABASE_URL": url})
    forwarded = {
        number: signal.signal(number, lambda number, _: child.send_signal(number))
        for number in (signal.SIGTERM, signal.SIGHUP)
    }
    interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal tells the child too
    status = child.wait()
    for number, handler in (*forwarded.items(), (signal.SIGINT, interrupt)):
        signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m headroom_runtime.postgres", description=__doc__
    )
    parser.add_argument("--scratch", action="store_true", help="an empty one, deleted afterwards")
    parser.add_argument("--migrate", action="store_true", help="migrate the local one first")
    parser.add_argument("program")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    command = [options.program, *options.arguments]
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        if DatabaseSettings.load().database_url:
            os.execvp(command[0], command)
        folder = find_project().root / ".postgres"
        with local.scratch() if options.scratch else local.kept(folder) as url:
            print(f"Local PostgreSQL: {url}", file=sys.stderr)
            migrate = [str(Path(sys.executable).with_name("migrate"))]
            return (options.migrate and run(migrate, url)) or run(command, url)
    except (ConfigError, OSError) as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


sys.exit(main())
