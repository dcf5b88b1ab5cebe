"""`headroom scenario` finds the way in, and its locustfile stays logged in."""

import re
import sys

import pytest

from tests.loadtest.apis import club
from tests.support.projects import run
from tests.support.scenarios import assert_works, everything_in, headroom, load, served

ANN = ["--login", "ann@example.org"]
SECRET = {"HEADROOM_PASSWORD": club.PASSWORD}
STYLES = pytest.mark.parametrize("api", ["oauth", "json", "form"], indirect=True)


def only(style):
    return pytest.mark.parametrize("api", [style], indirect=True)


@pytest.fixture
def api(request):
    with served(club.create(request.param)) as app:
        app.login = f"POST {club.LOGINS[request.param]}"
        yield app


@STYLES
def test_it_signs_up_keeps_each_account_to_its_own_uploads_and_listens(api, tmp_path):
    said = headroom(tmp_path, "scenario", api.url, "--writes").stdout

    assert "It covers 100% of the API's operations" in said and "8 accounts" in said
    result = assert_works(tmp_path, api.url, said, seconds=5)
    counts = {route["name"]: route["requests"] for route in result["routes"]}
    assert counts[api.login] < result["requests"] * 0.03
    assert min(api.state.uploads) > 90_000
    assert [route["name"] for route in result["routes"] if route.get("stream")] == ["GET /feed"]
    assert api.state.notes[1]["title"] == "Real" and "bob@example.org" in api.state.accounts
    passwords = set(api.state.accounts.values()) - {"other"}
    assert not [each for each in (*passwords, "HUSH") if each in everything_in(tmp_path) + said]


@STYLES
def test_a_given_account_is_shared_renewed_and_left_as_it_was(api, tmp_path):
    said = headroom(tmp_path, "scenario", api.url, *ANN, "--writes", **SECRET).stdout
    assert "It covers 100%" in said and "as ann@example.org." in said

    api.state.lifetime = 3
    api.state.requests.clear()
    result = load(tmp_path, api.url, seconds=5, rate=50, **SECRET)

    assert 16 <= api.state.requests[api.login] < 60, "eight at first, and each again"
    assert result["conditions"]["covers"].startswith("100% of the API's operations")
    assert api.state.accounts["ann@example.org"] == club.PASSWORD
    assert "ann@example.org" not in api.state.bios
    assert "HUSH" not in everything_in(tmp_path) + said


@STYLES
def test_without_an_account_it_says_how_to_log_in_and_advises_no_search(api, tmp_path):
    said = headroom(tmp_path, "scenario", api.url).stdout

    assert re.search(r"GET /notes: .*(gave 401|redirects to a login page, /signin)", said)
    assert "set HEADROOM_PASSWORD and pass --login USER" in said
    assert "find" not in said and "less than half" in said
    assert all(name.startswith("GET") for name in api.state.requests)


@STYLES
def test_a_wrong_password_is_named_and_is_not_tried_often(api, tmp_path):
    result = headroom(tmp_path, "scenario", api.url, *ANN, check=False, HEADROOM_PASSWORD="HUSH?")

    assert result.returncode == 2 and "does not let ann@example.org in" in result.stdout
    assert "HUSH" not in result.stdout and not list(tmp_path.iterdir())
    assert api.state.requests[api.login] <= 2


@only("oauth")
def test_a_missing_password_is_named_by_the_command_and_by_the_locustfile(api, tmp_path):
    refused = headroom(tmp_path, "scenario", api.url, *ANN, check=False)
    assert "--login: set HEADROOM_PASSWORD to the password of ann" in refused.stdout

    headroom(tmp_path, "scenario", api.url, *ANN, **SECRET)
    check = ["check", api.url, "-f", "locustfile.py", "--rate=9"]
    assert "set HEADROOM_PASSWORD" in headroom(tmp_path, *check, check=False).stdout
    wrong = headroom(tmp_path, *check, check=False, HEADROOM_PASSWORD="HUSH?")
    assert wrong.returncode == 2 and "POST /auth/token failed with HTTP 401" in wrong.stdout


@only("oauth")
def test_the_file_runs_under_plain_locust(api, tmp_path):
    headroom(tmp_path, "scenario", api.url, *ANN, **SECRET)
    api.state.requests.clear()
    locust = [sys.executable, "-m", "locust", "--headless", "-u2", "-r2", "-t2s", "-H", api.url]

    run(locust, tmp_path, **SECRET)  # it exits with 1 if any request fails

    assert api.state.requests["GET /notes"]


@only("odd")
def test_with_no_way_in_it_says_what_it_tried_and_leaves_one_function(api, tmp_path):
    said = headroom(tmp_path, "scenario", api.url, *ANN, **SECRET).stdout

    assert "No way in was found" in said and "/accounts/login/" in said
    own = tmp_path / "scenario_login.py"
    assert "TODO" in own.read_text() and own.name in (tmp_path / "locustfile.py").read_text()

    filled = """session.post(
        "/knock",
        json={"email": session.account.name, "word": session.account.password},
        allow_redirects=False,
    )"""
    own.write_text(own.read_text().replace("raise NotImplementedError", filled))
    said = headroom(tmp_path, "scenario", api.url, *ANN, **SECRET).stdout
    assert "It logs in with scenario_login.py" in said and "  GET /notes\n" in said
    assert_works(tmp_path, api.url, said, file="scenario.py", seconds=2, **SECRET)
