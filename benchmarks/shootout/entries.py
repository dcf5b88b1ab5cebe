"""What an entry in the table of contenders can say."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from benchmarks.shootout.workloads import DATABASE, HTTP, SWEEP


@dataclass(frozen=True)
class App:
    module: str = ""
    packages: str = ""
    books: str = ""  # the module with the database routes
    driver: str = ""  # and the packages that it needs
    workloads: tuple[str, ...] = HTTP


@dataclass(frozen=True)
class Server:
    """In `command` and `build`: $app, $port, $processes, $env (its environment), $apps (the
    apps' folder) and $scratch (its working folder, where `config` is put, filled in likewise).

    In `[--port $port|--uds $socket]`, the second is used behind nginx and the first when alone.
    """

    name: str
    title: str
    app: App
    command: str
    packages: str = ""
    python: str | None = "ours"  # or None, a path, or a version to get from conda-forge
    debian: str = ""  # packages of the system
    build: str = ""
    config: str = ""
    version: str = ""  # a command that prints it, for what is not a Python package
    processes: int = 1
    environ: Mapping[str, str] = field(default_factory=dict)
    warm_up: float = 0.5
    also: tuple[str, ...] = ()  # its workloads in a default run, beyond its app's
    note: str = ""

    @property
    def requirements(self) -> str:
        return f"{self.app.packages} {self.packages} {self.app.driver}"

    @property
    def workloads(self) -> tuple[str, ...]:
        return (*self.app.workloads, *(DATABASE if self.app.books else ()), *SWEEP)


@dataclass(frozen=True)
class Generated:
    """A project generated for this run, served by its own stack or by the textbook one."""

    name: str
    title: str
    framework: str
    textbook: bool = False
    workloads: tuple[str, ...] = (*HTTP, *DATABASE, *SWEEP)
    workers: int | None = None
    cores: int = 1
    warm_up: float = 0.5
    note: str = ""
    worker_model: str = "gevent"


Contender = Server | Generated
