import pytest

from headroom_runtime.control.postgres import data_file
from headroom_runtime.errors import ConfigError
from tests.support.files import write

TABLES = ["books", "reviews", "sales.orders"]


@pytest.fixture
def counts(tmp_path, monkeypatch):
    def counts(text, rows="", names=TABLES):
        monkeypatch.setenv("HEADROOM_ROWS", rows)
        found = data_file.in_effect(write(tmp_path, {"loadtest/data.toml": text}))
        found.refuse_unknown(names)
        return list(found.counts(names).values())

    return counts


@pytest.mark.parametrize(
    ("text", "rows", "expected"),
    [
        ("", "", [100_000] * 3),
        ("\ufeffrows = 1e3\r\n[tables]\r\nreviews = 2_000\r\n", "", [1000, 2000, 1000]),
        ('rows = "5k"\n[tables]\nsales.orders = 7\n"public.books" = "1,000"', "", [1000, 5000, 7]),
        ("rows = 5\n[tables]\nreviews = 9", " 2M ", [2_000_000, 9, 2_000_000]),
        ("rows = 0\n[tables]\nreviews = 9", "", [0, 9, 0]),
        ("rows = 5\n[tables]\nreviews = 9", "0", [0, 0, 0]),
    ],
)
def test_the_counts(counts, text, rows, expected):
    assert counts(text, rows) == expected


@pytest.mark.parametrize(("tables", "each"), [(30, 100_000), (300, 10_000), (10_000, 1000)])
def test_a_large_schema_shares_the_usual_rows_unless_told(counts, tables, each):
    names = [f"t{number}" for number in range(tables)]
    assert set(counts("", names=names)) == {each}
    assert set(counts("rows = 100000", names=names)) == {100_000}


@pytest.mark.parametrize(
    ("text", "rows", "said"),
    [
        ("rows = -1", "", 'rows: "-1" is not a number of rows'),
        ("rows = true", "", "not a number of rows"),
        ("rows = 1.5", "", "not a number of rows"),
        ("", "lots", 'ROWS: "lots" is not a number of rows'),
        ("", "9" * 30, "above the limit of 1,000,000,000"),
        ("reviews = 5", "", r"go under \[tables\]"),
        ('migrate = "make it"', "", "pyproject.toml"),
        ("tables = 5", "", r"write \[tables\]"),
        ('function = "shop.seed.fill"', "", "shop.seed:fill"),
        ('[tables]\nfunction = "shop.seed:fill"', "", "must come before"),
        ("[tables]\nreview = 5", "", 'did you mean "reviews"'),
        ("rows = ", "", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(counts, text, rows, said):
    with pytest.raises(ConfigError, match=said):
        counts(text, rows)
