"""Descriptions as people write them: each request is what was described, or the cause is named."""

import json
import time
from pathlib import Path

import pytest
from flask import Flask, Response, redirect, request

from tests.loadtest.apis import shop
from tests.support.load_tool import self_signed
from tests.support.scenarios import assert_works, headroom, served

APIS = Path(__file__).parents[1] / "apis"


@pytest.fixture
def mirror():
    """It accepts anything, and keeps the last request for each path."""
    app, last = Flask(__name__), {}
    app.last, app.fixed = last, {}

    @app.route("/<path:path>", methods=["GET", "POST"])
    def anything(path):
        last[path] = {
            "query": request.args.to_dict(flat=False),
            "form": request.form.to_dict(),
            "files": list(request.files),
            "json": request.get_json(silent=True),
            "type": request.mimetype,
            "headers": dict(request.headers),
        }
        return app.fixed.get(path, dict)()

    with served(app):
        yield app


def sent_by_the_file(mirror, folder, description):
    said = headroom(folder, "scenario", mirror.url, "--openapi", description, "--writes").stdout
    assert "It covers 100%" in said
    mirror.last.clear()
    assert_works(folder, mirror.url, said, seconds=2, rate=150)
    return mirror.last


def test_yaml_is_read_as_1_2_and_each_value_goes_where_it_is_described(mirror, tmp_path):
    sent = sent_by_the_file(mirror, tmp_path, APIS / "edges.yaml")

    assert sent["tenant"]["headers"]["X-Api-Version"] == "v2"
    lights = {"state": ["on"], "country": ["NO"], "at": ["12:30"], "sign": ["="], "watts": ["1"]}
    assert sent["lights"]["query"] == lights
    assert list(sent["filter"]["query"]) == ["f[a]"]
    assert sent["tree"]["json"]["children"][0]["name"]
    assert sent["multipart"]["type"] == "multipart/form-data" and sent["multipart"]["form"]["title"]
    assert sent["nested"]["form"]["home[city]"] == "Oslo"
    assert json.loads(sent["nested"]["form"]["work"]) == {"city": "Oslo"}


def test_swagger_2_is_read(mirror, tmp_path):
    sent = sent_by_the_file(mirror, tmp_path, APIS / "swagger.yaml")

    assert sent["v1/pets"]["json"] == {"kind": "cat", "owner": {"age": 18}}
    assert sent["v1/search"]["query"] == {"tags": ["on|on"]}
    assert (sent["v1/photos"]["files"], sent["v1/photos"]["form"]) == (["photo"], {"size": "big"})


@pytest.mark.parametrize("version", [{"openapi": "3.0.3"}, {"swagger": "2.0"}], ids=str)
@pytest.mark.parametrize("place", ["querry", None])
def test_a_parameter_with_no_known_place_is_named(mirror, tmp_path, version, place):
    parameter = {"name": "state", "in": place, "required": True}
    paths = {"/lights": {"get": {"parameters": [parameter]}}}
    mirror.fixed["openapi.json"] = lambda: version | {"paths": paths}

    result = headroom(tmp_path, "scenario", mirror.url, check=False)

    assert result.returncode == 2 and "lights" not in mirror.last
    assert f"the parameter state has `in: {place or ''}`" in result.stdout


def describe(mirror, path, *routes):
    paths = {route: {"get": {}} for route in routes}
    mirror.fixed[path] = lambda: {"openapi": "3.0.3", "paths": paths}


def test_a_path_that_is_no_file_is_asked_of_the_service(mirror, tmp_path):
    describe(mirror, "my/schema.json", "/a")

    assert (
        "  GET /a\n"
        in headroom(tmp_path, "scenario", mirror.url, "--openapi=/my/schema.json").stdout
    )


def test_a_stream_is_a_task_whether_it_ends_or_not(mirror, tmp_path):
    def events(count):
        for number in range(count):
            yield f"data: {number}\n\n"
            time.sleep(0.1)

    describe(mirror, "openapi.json", "/short", "/long")
    mirror.fixed["short"] = lambda: Response(events(1), mimetype="text/event-stream")
    mirror.fixed["long"] = lambda: Response(events(10**6), mimetype="text/event-stream")

    said = headroom(tmp_path, "scenario", mirror.url).stdout

    routes = assert_works(tmp_path, mirror.url, said, seconds=2, rate=20)["routes"]
    assert [bool(route["stream"]) for route in routes] == [True, True]


def test_pages_that_lead_to_one_other_page_are_not_counted_as_many(mirror, tmp_path):
    describe(mirror, "openapi.json", "/a", "/b", "/c")
    mirror.fixed |= dict.fromkeys("abc", lambda: redirect("/consent"))

    said = headroom(tmp_path, "scenario", mirror.url).stdout

    assert "GET /b: it only redirects to /consent" in said and "It covers 33.3%" in said


def test_a_private_authority_is_trusted_if_ssl_cert_file_names_it(tmp_path):
    certificate, key = self_signed(tmp_path)
    with served(shop.create(products=5), (certificate, key)) as app:
        refused = headroom(tmp_path, "scenario", app.url, check=False)
        trusting = headroom(tmp_path, "scenario", app.url, SSL_CERT_FILE=str(certificate))

    assert refused.returncode == 2 and "certificate" in refused.stdout
    assert "It covers 100%" in trusting.stdout
