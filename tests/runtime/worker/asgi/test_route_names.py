"""A route's label has the prefixes of the routers that it was included through."""

from importlib import metadata

import pytest
from fastapi import APIRouter, FastAPI
from fastapi.testclient import TestClient

from headroom_runtime.config.versions import is_known
from headroom_runtime.worker.asgi.http.scope import route_of


def label(path, root_path="", mounts_itself=False):
    app, mounted, books, reviews = FastAPI(), FastAPI(), APIRouter(prefix="/books"), APIRouter()
    for router, own_path in [(books, "/{id}"), (reviews, ""), (reviews, "/{number:int}")]:
        router.get(own_path)(lambda: None)
    books.include_router(reviews, prefix="/{id}/reviews")
    app.include_router(books, prefix="/v1")
    app.include_router(books, prefix="/v2/{tenant}")
    mounted.include_router(reviews, prefix="/all")
    app.mount("/old", mounted)
    bare_router = APIRouter()
    bare_router.include_router(reviews, prefix="/mine")
    app.mount("/bare", bare_router)
    if mounts_itself:
        app.mount("/latest", app)
    labels = []

    async def labelled(scope, receive, send):
        await app(scope, receive, send)
        labels.append(route_of(scope))

    TestClient(labelled, root_path=root_path).get(root_path + path)
    return labels[0]


@pytest.mark.parametrize("root_path", ["", "/api"])
@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/v1/books/1", "/v1/books/{id}"),
        ("/v2/acme/books/1", "/v2/{tenant}/books/{id}"),
        ("/v2/acme/books/1/reviews", "/v2/{tenant}/books/{id}/reviews"),
        ("/v1/books/1/reviews/2", "/v1/books/{id}/reviews/{number:int}"),
        ("/old/all/2", "/all/{number:int}"),
        ("/bare/mine/2", "/mine/{number:int}"),
        ("/v1/nothing", "unmatched"),
    ],
)
def test_each_inclusion_has_its_own_label(path, root_path, expected):
    assert label(path, root_path) == expected


@pytest.mark.parametrize("path", ["/v1/books/1", "/latest/v1/books/1"])
def test_an_app_that_mounts_itself_keeps_its_prefixes(path):
    assert label(path, mounts_itself=True) == "/v1/books/{id}"


def test_an_unknown_fastapi_loses_only_the_prefixes(monkeypatch, request, caplog):
    is_known.cache_clear()
    request.addfinalizer(is_known.cache_clear)
    monkeypatch.setattr(metadata, "version", lambda _name: "1.0.0")
    assert [label("/v1/books/1"), label("/v1/books/2")] == ["/books/{id}", "/books/{id}"]
    assert caplog.text.count("labelling routes with their prefixes") == 1


def test_a_fastapi_that_has_changed_fails_no_request(monkeypatch):
    monkeypatch.delattr("fastapi.routing.RouteContext.original_route")
    assert label("/v1/books/1").endswith("/books/{id}")
