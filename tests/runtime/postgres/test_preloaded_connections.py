"""Under PRELOAD, with the runtime's pool, an engine and Django all used by the import."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.projects import libraries
from tests.support.serving import burst, wait_for

APP = """
import asyncio, inspect, os
import django.conf, django.db, psycopg.waiting, sqlalchemy as sa
from apps.FRAMEWORK_books import app
from shop.db import fetch

url = sa.make_url(os.environ["OWN_URL"])
database = {"NAME": url.database, "USER": url.username, "HOST": url.query["host"]}
database |= {"PORT": url.query["port"], "ENGINE": "django.db.backends.postgresql"}
django.conf.settings.configure(DATABASES={"default": database})
django.setup()
engine, in_memory = sa.create_engine(url), sa.create_engine("sqlite://", poolclass=sa.StaticPool,
    connect_args={"check_same_thread": False})

def own():
    with engine.connect() as connection, django.db.connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        backends = [connection.scalar(sa.text("SELECT pg_backend_pid()")), cursor.fetchone()[0]]
    return {"pid": os.getpid(), "backends": backends, "wait": psycopg.waiting.wait.__name__}

def kept():
    with in_memory.begin() as connection:
        return {"rows": connection.scalar(sa.text("SELECT count(*) FROM kept"))}

own()
with in_memory.begin() as connection:
    connection.execute(sa.text("CREATE TABLE kept AS SELECT 1"))
if inspect.iscoroutine(rows := fetch(sa.select(1))):
    asyncio.run(rows)
app.get("/own")(own)
app.get("/kept")(kept)
"""


@pytest.mark.threads
def test_no_connection_is_shared_and_the_budget_holds(books, postgres, framework, shared_folder):
    place = f"host={postgres.folder}&port={postgres.port}"
    books.release(1, APP.replace("FRAMEWORK", framework))
    books.start(
        PRELOAD="true",
        APP_MODULE="release:app",
        PYTHONPATH=libraries(shared_folder),
        OWN_URL=f"postgresql+psycopg://postgres@/{postgres.name}?{place}",
        DB_MAX_CONNECTIONS=5,
        DB_POOL_TIMEOUT="1m",
    )
    others = "datname = current_database() AND backend_type = 'client backend'"
    wait_for(lambda: len(postgres.query(f"SELECT pid FROM pg_stat_activity WHERE {others}")) == 1)
    assert books.metric("db_pool_size") == 5
    assert books.get("/kept").json() == {"rows": 1}

    with ThreadPoolExecutor(4) as pool, postgres.connect() as holder:
        replies = [each.json() for each in pool.map(books.get, ["/own"] * 40)]
        with holder.transaction():
            holder.execute("LOCK books")
            load = pool.submit(asyncio.run, burst(books.port, ["/books"] * 12, over=0.6))
            wait_for(lambda: books.metric("db_pool_waiting") == 7)
            assert books.metric("db_pool_in_use") == 5
        assert set(load.result()) == {200} and postgres.connections() == 5

    uses = {(reply["pid"], backend) for reply in replies for backend in reply["backends"]}
    assert len({pid for pid, _ in uses}) == 2
    assert len({backend for _, backend in uses}) == len(uses)
    is_gevent = framework == "flask" and not books.on_threads
    assert (replies[0]["wait"] != "wait_c") == is_gevent
    assert [line for line in books.logs() if line["level"] != "info"] == []
