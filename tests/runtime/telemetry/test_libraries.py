"""A library is wrapped once, for its costs and its spans together."""

import sys
from contextlib import nullcontext
from importlib import metadata
from types import SimpleNamespace

import pytest

from headroom_runtime.config.versions import WRAPPED, is_known
from headroom_runtime.telemetry.costs import accounts
from headroom_runtime.telemetry.libraries import CALLS, Libraries


@pytest.fixture
def cursor(monkeypatch):
    """Of a made-up psycopg, which is the only library in sight."""

    class Cursor:
        def execute(self, statement):
            return f"rows of {statement}"

    for call in CALLS:
        monkeypatch.delitem(sys.modules, call.module, raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", SimpleNamespace(Cursor=Cursor))
    is_known.cache_clear()
    yield Cursor()
    is_known.cache_clear()


def observed(cursor):
    """How many queries one call adds to a request's account, and what its spans were told."""
    noted = []

    def note(result):
        noted.append(result)
        return result

    libraries = Libraries(lambda _call: lambda _args: nullcontext(note))
    libraries.wrap_imported()
    libraries.wrap_imported()
    account = accounts.Account(accounts.Ledger(), lambda: ("GET", "/"), 1, 0)
    before = accounts.current.set(accounts.Runner(account, None, tuple))
    assert cursor.execute("SELECT 1") == "rows of SELECT 1"
    accounts.current.reset(before)
    return account.spent["queries"], noted


def test_one_call_gives_one_query_and_one_span(cursor):
    assert observed(cursor) == (1, ["rows of SELECT 1"])


def test_an_unknown_version_is_left_alone_with_one_line(cursor, monkeypatch, caplog):
    monkeypatch.setattr(metadata, "version", lambda _name: "4.0.0")
    assert observed(cursor) == (0, [])
    assert caplog.text.count("is off, as it needs psycopg<4") == 1


def test_every_library_has_a_known_range():
    assert {call.library for call in CALLS} - WRAPPED.keys() == {"http"}
