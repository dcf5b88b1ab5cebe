import time

from {{ cookiecutter.__package }} import DESCRIPTION, TITLE
from {{ cookiecutter.__package }}.routes import example


def test_home_names_the_service(client):
    assert client.get("/").json() == {"name": TITLE, "description": DESCRIPTION}


def test_a_greeting_uses_the_name(client):
    reply = client.post("/examples/greetings", json={"name": "Ada"})
    assert reply.status_code == 200
    assert reply.json()["message"].endswith(", Ada!")


def test_invalid_input_is_refused_with_the_field(client):
    reply = client.post("/examples/greetings", json={"name": ""})
    assert reply.status_code == 422
    assert reply.json()["detail"][0]["loc"] == ["body", "name"]


def test_wait_takes_the_time_asked_for_up_to_a_limit(client):
    started = time.monotonic()
    assert client.get("/examples/wait?ms=30").json() == {"waited_ms": 30}
    assert time.monotonic() - started >= 0.025
    assert client.get("/examples/wait?ms=60000").status_code == 422


def test_a_service_that_is_down_gives_502(client, monkeypatch):
    closed_port = "http://127.0.0.1:1/"
    monkeypatch.setattr(example, "OTHER_SERVICE", closed_port)
    assert client.get("/examples/call").status_code == 502
