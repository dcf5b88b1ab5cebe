"""What an event stream has sent so far. Pure."""

import re
from dataclasses import dataclass

# A line that is neither blank nor a comment, which streams use as heartbeats, nor a setting.
_EVENT = re.compile(rb"(?:^|[\r\n])(?!retry:)[^:\s]")
LONGEST_ANSWER = 300.0  # a stream that lasts longer is taken to be endless


@dataclass(slots=True)
class Stream:
    began: float
    active_at: float  # when the app last wrote, or was waiting for the client
    first_event_at: float | None = None
    size: int = 0

    def note(self, data: bytes, now: float) -> None:
        if data:
            self.active_at, self.size = now, self.size + len(data)
            if not self.first_event_at and _EVENT.search(data):
                self.first_event_at = now
