"""What the operator has asked for. The handlers only take note; service.py acts."""

import os
import select
import signal


class Signals:
    def __init__(self) -> None:
        self.stop = self.stop_at_once = self._reload = False
        self._woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
            signal.signal(number, self._note)

    def take_reload(self) -> bool:
        if not self._reload:
            return False
        self._reload = False
        return True

    def sleep(self, seconds: float) -> None:
        """Sleep, unless a signal comes."""
        if select.select([self._woken], [], [], seconds)[0]:
            os.read(self._woken, 4096)

    def _note(self, number: int, _frame: object) -> None:
        if number == signal.SIGHUP:
            self._reload = True
        else:
            self.stop_at_once |= self.stop and number == signal.SIGINT
            self.stop = True
