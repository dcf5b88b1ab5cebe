"""Run a command. With no DATABASE_URL, give it a local PostgreSQL, and stop that afterwards."""

import argparse
import os
import sys
from pathlib import Path

from headroom_runtime.control.beside import exit_on_errors, run
from headroom_runtime.control.placement import LOCAL_DATABASE
from headroom_runtime.postgres import local
from headroom_runtime.postgres.settings import DatabaseSettings
from headroom_runtime.project import find_project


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
    with exit_on_errors():
        if DatabaseSettings.load().database_url:
            os.execvp(command[0], command)
        folder = find_project().root / ".postgres"
        with local.scratch() if options.scratch else local.kept(folder) as url:
            print(f"Local PostgreSQL: {url}", file=sys.stderr)
            if options.scratch:
                os.environ[LOCAL_DATABASE] = local.server_process(url)
            migrate = [str(Path(sys.executable).with_name("migrate"))]
            given = {"DATABASE_URL": url}
            return (options.migrate and run(migrate, given)) or run(command, given)


sys.exit(main())
