"""Notice that this process has been frozen, as by a live migration or `docker pause`.

The monotonic clock runs on meanwhile, so a timeout would take the freeze for a hang.
"""

from time import monotonic, process_time

SHORTEST = 0.5


class Freezes:
    def __init__(self, every: float) -> None:
        """`every` is the longest that the caller means to wait between two looks."""
        self.every, self.looked, self.cpu = every, monotonic(), process_time()

    def since_last_look(self) -> float:
        """The seconds lost. A process that used the CPU was not frozen, however late it looks."""
        looked, cpu = self.looked, self.cpu
        self.looked, self.cpu = monotonic(), process_time()
        lost = self.looked - looked - self.every - (self.cpu - cpu)
        return lost if lost > SHORTEST else 0.0
