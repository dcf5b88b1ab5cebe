"""Input as people type it."""

import re

import pytest

from headroom.errors import CannotRun
from headroom.options import config, units
from headroom.result import Limits


@pytest.fixture
def read(tmp_path):
    def read(content, **flags):
        file = tmp_path / "capacity.toml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return config.load(flags, file)

    return read


@pytest.fixture
def clean(fixtures):
    return (fixtures / "capacity.toml").read_text()


def test_format_1_is_read(fixtures):
    settings = config.load({}, fixtures / "capacity.toml")

    assert (settings.rate, settings.duration, settings.warmup, settings.timeout) == (
        1000,
        20,
        3,
        10,
    )
    assert settings.locustfile == fixtures / "locustfile.py"
    assert (settings.address, settings.headers) == ("http://127.0.0.1:8000", {"X-Tenant": "blue"})
    assert (settings.arrivals, settings.seed) == ("poisson", 7)
    routes = {"GET /items": Limits(p50_ms=20, max_errors=0)}
    assert settings.limits == Limits(None, 100, 250, 0.001, routes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_editors_file_reads_the_same(read, clean, encoding, newline):
    assert read(clean.replace("\n", newline).encode(encoding)) == read(clean)


@pytest.mark.parametrize(
    ("tidy", "typed"),
    [
        ("250ms", "250 ms"),
        ("250ms", " 250\N{NO-BREAK SPACE}MS "),
        ("250ms", "0.25s"),
        ("1000", "1_000"),
        ("1000", '"1_000"'),
        ("1000", '"1000/s"'),
        ("1000", "1e3"),
        ("0.1%", "0.1 %"),
        ("0.1%", ".1%"),
        ("20s", "0m 20sec"),
        ('"0%"', "0"),
        ("poisson", "Poisson"),
        ('["X-Tenant: blue"]', '"X-Tenant:blue"'),
    ],
)
def test_any_spelling_reads_the_same(read, clean, tidy, typed):
    assert tidy in clean
    assert read(clean.replace(tidy, typed)) == read(clean)


@pytest.mark.parametrize(
    ("tidy", "typed", "fix"),
    [
        ("duration", "duraton", 'unknown key "duraton"; did you mean "duration"?'),
        ("max-errors", "max_errors", 'did you mean "max-errors"?'),
        ("p50", "rate", "move it above the first [routes] table"),
        ('"250ms"', "250", 'p99: "250" has no unit; write 250ms or 250s'),
        ('"250ms"', "250ms", 'like p99 = "250ms"'),
        ("250ms", "250 parsecs", "is not a time"),
        ("250ms", "-1s", "is not a time"),
        ('"0.1%"', "0.1", "write 0.1%"),
        ("0.1%", "0,1%", "is ambiguous"),
        ("0.1%", "101%", "from 0% to 100%"),
        ("1000", '"1,000"', "is ambiguous"),
        ("1000", "nan", "is not a rate"),
        ("1000", "true", "is not a rate"),
        ("1000", "[1000]", "not a list"),
        ("http://", "", "the scheme is missing; write http://127.0.0.1:8000"),
        ("http://", "ftp://", "is not an HTTP address"),
        (":8000", ":80000", "is not an HTTP address"),
        ("Tenant:", "Tenant", "a name and a colon"),
        ("blue", "blue\\nX-More: 1", "one line"),
        ("format = 1", "", "make `format = 1` the first line"),
        ("format = 1", "format = 2", "reads `format = 1`, not 2"),
        ('routes."GET /items"', "routes", "a table of its own"),
    ],
)
def test_a_mistake_gets_its_cause_and_its_fix(read, clean, tidy, typed, fix):
    with pytest.raises(CannotRun, match=rf"capacity\.toml.*{re.escape(fix)}"):
        read(clean.replace(tidy, typed, 1))


@pytest.mark.parametrize(
    "flags",
    [
        {"url": "ann:hunter2@host"},
        {"url": "ann:hun/ter2@host"},
        {"url": "http://ann:hun/ter2@host"},
        {"url": "ftp://ann:hunter2@host"},
        {"header": ["Bearer hunter2"]},
    ],
)
def test_a_refusal_does_not_repeat_a_secret(flags):
    with pytest.raises(CannotRun) as refusal:
        config.load(flags)

    assert "ter2" not in str(refusal.value)


def test_flags_beat_the_file(read, clean):
    settings = read(clean, rate="5", url="http://other", header=("x-tenant: red", "A: b"))

    assert (settings.rate, settings.duration, settings.address) == (5, 20, "http://other")
    assert settings.headers == {"x-tenant": "red", "A": "b"}


def test_base_url_moves_a_plain_url_to_another_host(read):
    settings = read('format = 1\nurl = "http://old/items?n=1"', **{"base-url": "https://new:8"})

    assert settings.address == "https://new:8/items?n=1"


def test_compound_times_add_up():
    assert units.seconds("1h 2m30s") == 3750
