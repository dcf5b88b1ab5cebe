"""Importing the database's and the HTTP clients' modules changes nothing in the process."""

import subprocess
import sys

PROGRAM = """
import os, sys
import alembic.autogenerate, fastapi, gevent, httpx2, psycopg, sqlalchemy.ext.asyncio, werkzeug
from prometheus_client import REGISTRY

def spy(owner, name):
    def note(*args, **options):
        if "headroom_runtime" in sys._getframe(1).f_code.co_filename or owner is REGISTRY:
            print(name)
        return original(*args, **options)
    original = getattr(owner, name)
    setattr(owner, name, note)

spy(os, "register_at_fork")
spy(REGISTRY, "register")
spy(sqlalchemy.event, "listen")
spy(sqlalchemy.event, "listens_for")
spy(alembic.autogenerate.comparators, "dispatch_for")

from headroom_runtime import outbound
from headroom_runtime.postgres import async_pool, migrate, sync_pool
print("imported")
sync_pool.Pool()
"""


def test_metrics_listeners_and_fork_handlers_come_with_the_first_pool(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.headroom]\napp = "a:b"\ninterface = "wsgi"\n')
    (tmp_path / ".env").write_text("DATABASE_URL=postgresql://127.0.0.1/unused")
    calls = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True)
    first, *later = calls.split()
    assert first == "imported"
    assert {"register", "register_at_fork", "listen"} <= set(later)
