"""Results that were saved before errors had a kind."""

import json

import pytest

from headroom import result
from headroom.report.content import advice

OLD_MESSAGES = [
    ("HTTP 503", "status", 503, True),
    ("HTTP 504", "status", 504, True),
    ("HTTP 500", "status", 500, False),
    ("HTTP 429", "status", 429, False),
    ("no answer within 10 s", "no_answer", None, True),
    ("no answer by the end of the run", "no_answer", None, True),
    ("no answer for 3 s", "no_answer", None, True),
    ("never sent: every user was still waiting", "not_sent", None, True),
    ("HTTPConnectionClosed: connection closed.", "other", None, False),
]


@pytest.fixture
def reopened(fixtures, tmp_path):
    """A run in which the only route always failed with this error."""

    def reopened(**error):
        saved = json.loads((fixtures / "check.json").read_text())
        route = saved["routes"][0]
        saved["failures"] = route["failures"] = route["requests"]
        errors = [{"route": route["name"], "count": route["requests"], **error}]
        saved |= {"verdict": "fail", "reasons": [{"code": "errors", "message": ""}]}
        saved |= {"errors": errors, "routes": [route]}
        saved["broken_step"] = {"offered_rate": 1, "routes": [], "errors": errors}
        (tmp_path / "saved.json").write_text(json.dumps(saved))
        return result.read(tmp_path / "saved.json")

    return reopened


@pytest.mark.parametrize(("message", "kind", "status", "is_overload"), OLD_MESSAGES)
def test_an_error_with_no_kind_gets_the_one_that_its_message_meant(
    reopened, message, kind, status, is_overload
):
    found = reopened(message=message)

    for (error,) in (found.errors, found.broken_step.errors):
        assert (error.message, error.kind, error.status) == (message, kind, status)
        assert error.is_overload == is_overload


def test_an_error_with_a_kind_keeps_it_whatever_it_says(reopened):
    (error,) = reopened(message="HTTP 503", kind="other").errors

    assert (error.kind, error.status, error.is_overload) == ("other", None, False)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("HTTP 404", "put your own routes in the locustfile"),
        ("HTTP 401", "log in with -H"),
        ("HTTP 500", "no lower rate will help"),
        ("no answer within 10 s", "to see what rate holds"),
    ],
)
def test_the_advice_on_such_a_file_follows_its_errors(reopened, message, words):
    assert words in advice.next_step(reopened(message=message))
