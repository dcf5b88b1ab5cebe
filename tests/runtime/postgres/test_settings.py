import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from psycopg.conninfo import conninfo_to_dict

from headroom_runtime.errors import ConfigError
from headroom_runtime.postgres.settings import DatabaseSettings, in_effect, warning
from headroom_runtime.postgres.text.url import connection_parameters, masked
from tests.support.tables import assert_lists_the_settings


@pytest.mark.parametrize(
    "url",
    [
        "postgres://me:p%40ss%25@db.example.test:6432/shop?sslmode=require",
        "postgresql://me@[::1]:5433/caf%C3%A9",
        "postgresql://a:1,b:2/shop?target_session_attrs=read-write",
        "postgresql:///shop?host=/run/postgresql",
        "postgresql://%2Frun%2Fpostgresql/shop",
        "postgresql://db:5432/shop?user=me&password=p@ss+1",
        "postgresql://db/shop?options=-c%20search_path%3Dmine&dbname=other",
        "postgresql://",
    ],
)
def test_a_standard_url_reads_as_it_does_in_libpq(url):
    assert connection_parameters(url) == conninfo_to_dict(url)


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg", "postgresql+asyncpg"])
@pytest.mark.parametrize("password", ["p@ss", "100%", "a%zz%41", "50%de", "a/b#c?d:e", "12/3@4"])
def test_a_password_may_be_typed_as_it_is(scheme, password):
    url = f"{scheme}://me@corp:{password}@db:5432/shop"
    expected = {"user": "me@corp", "host": "db", "port": "5432", "dbname": "shop"}
    assert connection_parameters(url) == expected | {"password": password}
    assert masked(url) == f"{scheme}://me@corp:***@db:5432/shop"


@given(st.text(st.characters(min_codepoint=1, codec="utf-8"), min_size=1))
def test_any_encoded_password_arrives_and_is_masked(password):
    for form in ("postgres://me:{}@db/shop", "postgres://db/shop?password={}&user=me"):
        url = form.format(quote(password, safe=""))
        assert connection_parameters(url)["password"] == password
        assert masked(url) == form.format("***")


@pytest.mark.parametrize(
    "url",
    [
        "mysql://me:s3cr3t@db/shop",
        "me:s3cr3t@db/shop",
        "host=db password=s3cr3t",
        "postgres://me:s3cr3t@db:port/shop",
        "postgres://me:s3cr3t@db:99999/shop",
        "postgres://me:s3cr3t/shop",
        "postgres://me:s3cr3t@db/shop?ssl_mode=require",
        "postgres://db/shop?password=x&s3cr3t",
        "postgres://me:12?s3cr3t=x@db/shop",
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(ConfigError, match="DATABASE_URL") as refusal:
        in_effect({"DATABASE_URL": url}, 3, starting=False)
    assert "s3cr3t" not in str(refusal.value)


@given(st.integers(1, 64), st.integers(0, 200))
def test_the_shares_add_up_to_the_budget(workers, spare):
    settings = DatabaseSettings(db_max_connections=workers + spare)
    shares = [settings.pool_size(workers, slot) for slot in range(workers)]
    assert sum(shares) == workers + spare and max(shares) - min(shares) <= 1


def test_the_page_lists_every_setting_and_its_default():
    assert_lists_the_settings("database.md", DatabaseSettings)


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_serve_checks_and_shows_them(serve):
    status, output = serve.finish()
    assert status == 2 and output.startswith("serve: DATABASE_URL is not set")
    url = "postgres://me:s3cr3t@db/shop"
    status, output = serve.finish(DATABASE_URL=url, DB_MAX_CONNECTIONS=1)
    assert status == 2 and "too few for 2 workers" in output
    config = json.loads(serve.finish("--print-config", DATABASE_URL=url)[1])
    assert config["database_url"] == "postgres://me:***@db/shop"
    assert config["db_max_connections"] == 20


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_with_more_cpus_than_connections_it_starts_and_says_what_to_set(books):
    del books.environ["WEB_CONCURRENCY"]
    assert json.loads(books.finish("--print-config", APP_CPUS=10)[1])["workers"] == 20
    books.start(APP_CPUS=2, DB_MAX_CONNECTIONS=2)
    assert books.get("/books").status == 200 and books.metric("db_pool_size") == 2
    (said,) = books.logged("DB_MAX_CONNECTIONS")
    assert said["level"] == "warning" and "2 workers run in place of 5" in said["message"]
    assert "set it to 10 or more, or set WEB_CONCURRENCY to 1" in said["message"]


def test_workers_with_one_connection_are_counted():
    assert "so 14 of 17 workers get one connection" in warning({}, 17, 17)
    assert warning({}, 10, 10) is None
