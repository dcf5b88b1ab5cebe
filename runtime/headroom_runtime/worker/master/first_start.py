"""Start a master's first workers in rounds, as they may race, such as to create the same tables.

A race has a winner, and the losers then find its work done. So those that failed get another round
if any worker of theirs started. A broken app fails in all its workers, and gets no second round.
"""

from typing import Any

from headroom_runtime.rundir import Generation

RETRY = (
    "%d of %d workers did not start (see above). They may have lost a race with the others, such "
    "as to create a table, so they are started again"
)


class FirstStart:
    def __init__(self, master: Any, generation: Generation) -> None:
        self.master, self.generation = master, generation
        self.fill_vacancies, master.manage_workers = master.manage_workers, self._review
        self.round: list[Any] = []

    def _review(self) -> None:
        if any(map(self._is_starting, self.round)):
            return
        failures = sum(worker.failed_to_start for worker in self.round)
        if not self.round:
            self._begin_round()
        elif 0 < failures < len(self.round):
            self.master.log.warning(RETRY, failures, len(self.round))
            self._begin_round()
        else:
            if failures:
                self.generation.boot_failed.touch()
            self.master.manage_workers = self.fill_vacancies
            self.fill_vacancies()

    def _is_starting(self, worker: Any) -> bool:
        is_alive = worker.pid in self.master.WORKERS
        return is_alive and not self.generation.own_socket(worker.pid).exists()

    def _begin_round(self) -> None:
        started = set(self.master.WORKERS)
        self.fill_vacancies()
        self.round = [worker for pid, worker in self.master.WORKERS.items() if pid not in started]
        for worker in self.round:
            worker.is_in_a_round = True
