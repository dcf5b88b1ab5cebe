"""Log the stack of whatever blocks the event loop, while it is doing so."""

import os
import sys
import traceback

# Bound before gevent patches them: this needs a real thread.
from _thread import get_ident, start_new_thread
from time import monotonic, sleep

from headroom_runtime.logs import json_line

BLOCKED_AFTER = 1.0


class Watchdog:
    def __init__(self) -> None:
        self.beat()
        start_new_thread(self._watch, (get_ident(),))

    def beat(self) -> None:
        """The loop calls this several times a second."""
        self.last_beat = monotonic()

    def _watch(self, loop_thread: int) -> None:
        reported = None
        while True:
            sleep(BLOCKED_AFTER / 4)
            beat = self.last_beat
            if beat != reported and monotonic() - beat > BLOCKED_AFTER:
                reported = beat
                stack = "".join(traceback.format_stack(sys._current_frames()[loop_thread], 15))
                message = f"the event loop has been blocked for over {BLOCKED_AFTER:g} s"
                # Not through `logging`, whose lock the blocked code may hold.
                line = json_line("warning", "worker", message, {"stack": stack})
                os.write(1, f"{line}\n".encode())
