"""The code that runs inside Locust processes.

Nothing outside this package may import it: importing Locust patches the whole interpreter.
"""

import locust  # noqa: F401  (first, so that everything after it sees the patched modules)
