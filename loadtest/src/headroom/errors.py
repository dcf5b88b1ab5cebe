"""The one error that users see."""


class CannotRun(Exception):
    """No verdict is possible. The message names the cause and the fix; the exit status is 2."""
