import pytest
from hypothesis import given
from hypothesis import strategies as st
from psycopg import sql

from headroom_runtime.redaction.messages import masked
from headroom_runtime.redaction.sql_text import split, without_literals


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ('SELECT t1.a2, "it\'s 1" FROM t1 LIMIT $1', None),
        ("SELECT %(id_1)s::INTEGER, %s, :1, a$1", None),
        ("a = 'it''s' AND b IN (1, -2.5e-3, .5, 0xFF)", "a = ? AND b IN (?, -?, ?, ?)"),
        (r"'a\' || E'b\'c' || U&'d' || x'1F'", "? || ? || U&? || x?"),
        ("$$a'b$$, $x$ $$ $x$, c", "?, ?, c"),
        ("a -- it's\n, b /* 1 /* 2 */ 3 */ c", "a  \n, b   c"),
        ("a /* it's */, 'b */'", "a  , ?"),
        ("a = 'cut sho", "a = ?"),
    ],
)
def test_a_statement_loses_its_literals_and_keeps_its_names(statement, expected):
    assert without_literals(statement) == (expected or statement)


def test_mysql_has_other_strings():
    assert without_literals(r"""`a1` = "b" OR c = 'd\'e'""", "mysql") == "`a1` = ? OR c = ?"


@given(st.lists(st.text("a'\\\"$-/*;\n e1"), min_size=1, max_size=3))
def test_whatever_a_string_holds_stays_inside_it(values):
    statements = [f"SELECT {sql.quote(value).strip()} AS a" for value in values]
    assert split(";".join(statements)) == statements
    assert set(map(without_literals, statements)) == {"SELECT ? AS a"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GET /reset?token=a&b=c failed", "GET /reset?[hidden] failed"),
        ("for url 'https://ada:p@ss@h/a?k=it's'.", "for url 'https://h/a?[hidden]'."),
        ("redis://:secret@cache:6379/0", "redis://cache:6379/0"),
        ("Is /tmp full? Ask ada@example.test, yes/no?", None),
        ("Is it in /tmp?", None),
        (
            "[type=missing, input_value={'a': 'b,\nc'}, input_type=dict]",
            "[type=missing, input_type=dict]",
        ),
        ("Invalid header value b'Bearer a\\n'", "Invalid header value [hidden]"),
    ],
)
def test_any_text_loses_what_it_shows_to_be_a_secret(text, expected):
    assert masked(text) == (expected or text)
