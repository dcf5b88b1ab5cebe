"""A browser's recording becomes one task, which carries ids and tokens from step to step."""

import json
import re

import pytest
import requests
from flask import Flask, request

from tests.loadtest.apis import club
from tests.support.scenarios import assert_works, everything_in, headroom, load, served

ANN = ["--login", "ann@example.org"]
SECRET = {"HEADROOM_PASSWORD": club.PASSWORD}


class Browser(requests.Session):
    """Records a visit as if it had been to production."""

    def __init__(self, url):
        super().__init__()
        self.url, self.entries = url, []
        self.hooks["response"].append(self._record)

    def request(self, method, path, **options):
        return super().request(method, self.url + path, **options)

    def _record(self, reply, **_):
        sent, url = reply.request, reply.url.replace(self.url, "https://club.example")
        request = {"method": sent.method, "url": url, "headers": pairs(sent.headers)}
        if sent.body:
            text = sent.body if isinstance(sent.body, str) else sent.body.decode("latin-1")
            request["postData"] = {"mimeType": sent.headers["Content-Type"], "text": text}
        content = {"mimeType": reply.headers["Content-Type"], "text": reply.text}
        answer = {"status": reply.status_code, "headers": pairs(reply.headers), "content": content}
        self.entries.append({"request": request, "response": answer})

    def elsewhere(self, url, media_type):
        answer = {"status": 200, "headers": [], "content": {"mimeType": media_type}}
        request = {"method": "GET", "url": url, "headers": []}
        self.entries.append({"request": request, "response": answer})

    def save(self, folder, without=""):
        for sent in (entry["request"] for entry in self.entries):
            sent["headers"] = [each for each in sent["headers"] if each["name"] != without]
        path = folder.parent / f"{folder.name}.har"
        path.write_text(json.dumps({"log": {"version": "1.2", "entries": self.entries}}))
        return path


def pairs(headers):
    return [{"name": name, "value": value} for name, value in headers.items()]


def write_a_note(browser):
    note = browser.post("/notes", json={"title": "PRIVATE diary"}).json()["id"]
    browser.get("/notes", params={"q": "PRIVATE"})
    browser.put(f"/notes/{note}", json={"title": "PRIVATE again"})
    photo = {"photo": ("PRIVATE.png", b"\x89PNG", "image/png")}
    browser.post(f"/notes/{note}/photos", files=photo, data={"caption": "PRIVATE", "code": "HUSH"})
    browser.get("/feed")
    browser.delete(f"/notes/{note}")


def visit(api):
    browser, user = Browser(api.url), {"email": "ann@example.org", "password": club.PASSWORD}
    browser.elsewhere("https://club.example/app.js", "text/javascript")
    browser.elsewhere("https://ads.example/track", "application/json")
    browser.get("/news")
    token = browser.post("/api/users/login", json={"user": user}).json()["user"]["token"]
    browser.headers["Authorization"] = f"Token {token}"
    write_a_note(browser)
    return browser


def scenario(folder, api, har, *flags):
    return headroom(folder, "scenario", api.url, "--traffic", har, *flags, **SECRET).stdout


@pytest.fixture
def api():
    with served(club.create("json")) as app:
        yield app


@pytest.mark.parametrize("without", ["", "Authorization"], ids=["whole", "as Chrome saves it"])
def test_a_token_and_an_id_are_carried_and_nothing_typed_is_in_the_file(api, tmp_path, without):
    har = visit(api).save(tmp_path, without)
    api.state.tokens.clear()

    said = scenario(tmp_path, api, har, *ANN, "--writes")

    assert "a journey of 8 requests" in said and "100% of what a browser recorded" in said
    assert "  static files: 1\n  to other hosts: 1\n" in said
    assert_works(tmp_path, api.url, said, seconds=2, **SECRET)
    code = (tmp_path / "locustfile.py").read_text()
    assert code.count("@task") == 1 and "PRIVATE" not in code + said
    assert "HUSH" not in everything_in(tmp_path) + said


def test_a_form_is_sent_with_the_token_of_its_page(tmp_path):
    with served(club.create("form")) as api:
        browser = Browser(api.url)

        def token(page):
            return re.search('value="(.+?)"', page.text)[1]

        user = {"email": "ann@example.org", "password": club.PASSWORD}
        home = browser.post("/signin", data=user | {"csrf_token": token(browser.get("/signin"))})
        browser.headers["X-CSRFToken"] = token(home)
        write_a_note(browser)

        said = scenario(tmp_path, api, browser.save(tmp_path), *ANN, "--writes")

        assert "a journey of 9 requests" in said and "It covers 100%" in said
        assert_works(tmp_path, api.url, said, seconds=2, **SECRET)
    assert token(home) not in everything_in(tmp_path)


def test_without_writes_only_its_reads_and_its_login_are_sent(api, tmp_path):
    har = visit(api).save(tmp_path)
    api.state.requests.clear()

    said = scenario(tmp_path, api, har, *ANN)
    load(tmp_path, api.url, seconds=1, **SECRET)

    assert "POST /notes: not sent without --writes" in said and "It covers 50%" in said
    assert [name for name in api.state.requests if "GET" not in name] == ["POST /api/users/login"]


def test_what_the_visit_deleted_and_did_not_make_is_left_alone(api, tmp_path):
    note = {"id": 77, "title": "Real", "owner": "ann@example.org"}
    browser, api.state.notes[77] = visit(api), dict(note)
    browser.get("/notes")
    browser.get("/notes/77")
    browser.put("/notes/77", json={"title": "Changed"})
    browser.delete("/notes/77")
    browser.delete("/me")
    api.state.notes[77], api.state.accounts["ann@example.org"] = dict(note), club.PASSWORD

    said = scenario(tmp_path, api, browser.save(tmp_path), *ANN, "--writes")

    assert len(re.findall(r"(PUT|DELETE) \S+: not sent, as it could delete", said)) == 3
    assert api.state.notes[77] == note and "ann@example.org" in api.state.accounts


def test_a_visit_that_signs_up_makes_a_new_account_each_time(api, tmp_path):
    browser, user = Browser(api.url), {"email": "PRIVATE@example.org", "password": "HUSH1"}
    browser.post("/api/users", json={"user": user})
    token = browser.post("/api/users/login", json={"user": user}).json()["user"]["token"]
    browser.delete("/me", headers={"Authorization": f"Token {token}"})

    said = scenario(tmp_path, api, browser.save(tmp_path), "--writes")

    assert "a journey of 3 requests" in said
    assert_works(tmp_path, api.url, said, seconds=1)
    assert not re.search("PRIVATE|HUSH", everything_in(tmp_path))


@pytest.mark.parametrize("text", ['{"n": 1}\n{"n": 2}\n', '"one text"'])
def test_a_body_that_is_no_json_object_is_sent_as_it_was(tmp_path, text):
    app, bodies = Flask(__name__), []
    app.post("/events")(lambda: bodies.append((request.mimetype, request.data.decode())) or {})
    with served(app):
        browser = Browser(app.url)
        browser.post("/events", data=text, headers={"Content-Type": "application/x-ndjson"})

        said = scenario(tmp_path, app, browser.save(tmp_path), "--writes")

        assert_works(tmp_path, app.url, said, seconds=1)
    assert set(bodies) == {("application/x-ndjson", text)}


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ('{"log": {"entries": [', "is not a whole HAR file"),
        ('{"log": {"entries": [{}]}}', "is not a HAR file as browsers write them"),
        ('{"log": {"entries": []}}', "has no request that a service answered"),
    ],
)
def test_a_broken_recording_is_named(api, tmp_path, content, complaint):
    (tmp_path / "a.har").write_text(content)

    result = headroom(tmp_path, "scenario", api.url, "--traffic=a.har", check=False)

    assert result.returncode == 2 and f"a.har {complaint}" in result.stdout
