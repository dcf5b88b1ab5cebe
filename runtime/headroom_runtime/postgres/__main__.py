"""Run a command. With no DATABASE_URL, give it a local PostgreSQL, and stop that afterwards."""

import argparse
import os
import sys
from pathlib import Path

from headroom_runtime.postgres import local
from headroom_runtime.postgres.settings import DatabaseSettings
from headroom_runtime.project import find_project
from headroom_runtime.tooling.programs import exit_on_errors, run
from headroom_runtime.tooling.stores import IS_SCRATCH, in_place_of_dotenv


def main() -> int:
    parser = argparse.ArgumentParser(prog="database", description=__doc__)
    parser.add_argument(
        "--scratch", action="store_true", help="an empty one, deleted afterwards; never .env's"
    )
    parser.add_argument("--migrate", action="store_true", help="migrate the local one first")
    parser.add_argument("program")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    command = [options.program, *options.arguments]
    with exit_on_errors():
        root = find_project().root
        if not options.scratch and DatabaseSettings.load().database_url:
            os.execvp(command[0], command)
        if url := DatabaseSettings.read(os.environ).database_url:
            with in_place_of_dotenv(url, root) as given:
                return run(command, given)
        server = local.scratch() if options.scratch else local.kept(root / ".postgres")
        with server as url, in_place_of_dotenv(url, root) as given:
            print(f"Local PostgreSQL: {url}", file=sys.stderr)
            if options.scratch:
                os.environ[IS_SCRATCH] = "1"
            migrate = [str(Path(sys.executable).with_name("migrate"))]
            return (options.migrate and run(migrate, given)) or run(command, given)


if __name__ == "__main__":
    sys.exit(main())
