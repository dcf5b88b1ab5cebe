"""Masks what Locust, gevent and the HTTP clients write to standard error. It may be CI's log."""

import io
import sys

from headroom.wire.text import Redactor


class _Masked(io.TextIOWrapper):
    redactor = Redactor(None, {})

    def write(self, text: str) -> int:
        super().write(self.redactor.hide(text))
        return len(text)


def mask() -> None:
    sys.stderr = _Masked(
        sys.stderr.buffer, sys.stderr.encoding, "backslashreplace", line_buffering=True
    )


def hide_too(redactor: Redactor) -> None:
    _Masked.redactor = redactor
