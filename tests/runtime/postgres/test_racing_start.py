"""`create_all()` in every worker, on a new database. All look for the table at once."""

import pytest

APP = """
import contextlib, glob, os, time
import sqlalchemy as sa

tables = sa.MetaData()
notes = sa.Table("notes", tables, sa.Column("id", sa.Integer, primary_key=True))

@sa.event.listens_for(notes, "before_create")
def wait_for_the_others(*_, **__):
    open(f"creating-{os.getpid()}", "w").close()
    while len(glob.glob("creating-*")) < 3:
        time.sleep(0.01)

def create():
    tables.create_all(sa.create_engine(os.environ["OWN_URL"]))

def flask():
    import flask
    create()
    return flask.Flask(__name__)

def fastapi():
    import fastapi

    @contextlib.asynccontextmanager
    async def lifespan(_):
        create()
        yield

    return fastapi.FastAPI(lifespan=lifespan)
"""


@pytest.mark.either_framework
@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
def test_the_workers_that_lose_start_again(serve, empty, framework, kind):
    postgres = f"postgresql+psycopg://postgres@/{empty.name}?host={empty.folder}&port={empty.port}"
    serve.release(1, APP)
    serve.start(
        APP_MODULE=f"release:{framework}()",
        WEB_CONCURRENCY=3,
        DATABASE_URL=empty.url(),
        OWN_URL=postgres if kind == "postgres" else "sqlite:///notes.db",
    )
    assert len(serve.logged("2 of 3 workers did not start")) == 1
    assert len(serve.family("gunicorn")) == 4
    assert serve.get("/readyz").status == 200
