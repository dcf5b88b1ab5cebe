import pytest
from sqlalchemy import Engine, event

EMMA = {"title": "Emma", "author": "Jane Austen"}


def add_book(client):
    return client.post("/books", json=EMMA).headers["Location"]


def test_a_book_is_created_read_updated_and_deleted(client):
    created = client.post("/books", json=EMMA)
    url, book = created.headers["Location"], created.json()
    assert (created.status_code, book) == (201, {**EMMA, "id": book["id"], "review_count": 0})
    assert client.get(url).json() == book

    change = {"title": "'; DROP TABLE books; -- 100% é 😀", "author": "Someone Else"}
    assert client.put(url, json=change).json() == client.get(url).json() == book | change

    deleted = client.delete(url)
    assert (deleted.status_code, deleted.content) == (204, b"")
    assert client.get(url).status_code == 404


def test_reviews_belong_to_their_book_and_go_with_it(client, database):
    url, other = add_book(client), add_book(client)
    created = client.post(f"{url}/reviews", json={"rating": 5, "text": "Witty"})
    assert (created.status_code, created.json()["text"]) == (201, "Witty")
    assert client.get(f"{url}/reviews").json() == {"items": [created.json()], "next_after": None}
    assert client.get(f"{other}/reviews").json()["items"] == []
    assert [book["review_count"] for book in client.get("/books").json()["items"]] == [1, 0]
    client.delete(url)
    assert database.execute("SELECT * FROM reviews").fetchall() == []


def test_paging_misses_nothing_when_earlier_books_are_deleted(client):
    urls = [add_book(client) for _ in range(4)]
    first = client.get("/books?limit=2").json()
    client.delete(urls[0])
    last = client.get(f"/books?limit=2&after={first['next_after']}").json()
    assert [f"/books/{book['id']}" for book in first["items"] + last["items"]] == urls
    assert last["next_after"] is None


def test_a_list_takes_one_query(client):
    for _ in range(3):
        client.post(f"{add_book(client)}/reviews", json={"rating": 3})
    statements = []

    def note(_connection, _cursor, statement, *_):
        statements.append(statement)

    event.listen(Engine, "before_cursor_execute", note)
    books = client.get("/books").json()["items"]
    event.remove(Engine, "before_cursor_execute", note)
    assert (len(books), len(statements)) == (3, 1)


@pytest.mark.parametrize("book_id", [0, -1, 10**30, "emma"])
def test_a_missing_book_is_404(client, book_id):
    url = f"/books/{book_id}"
    replies = [client.get(url), client.put(url, json=EMMA), client.delete(url)]
    replies += [client.get(f"{url}/reviews"), client.post(f"{url}/reviews", json={"rating": 1})]
    assert [reply.status_code for reply in replies] == [404] * 5


@pytest.mark.parametrize(
    ("path", "body", "place"),
    [
        ("/books", {"title": "Emma"}, ["body", "author"]),
        ("/books", EMMA | {"title": "  "}, ["body", "title"]),
        ("/books", EMMA | {"title": "x" * 201}, ["body", "title"]),
        ("/books", EMMA | {"title": "a\0b"}, ["body", "title"]),
        ("/books/1/reviews", {"rating": 6}, ["body", "rating"]),
        ("/books?limit=0", None, ["query", "limit"]),
        (f"/books?after={10**30}", None, ["query", "after"]),
    ],
)
def test_invalid_input_is_422_with_its_place(client, path, body, place):
    reply = client.post(path, json=body) if body else client.get(path)
    assert (reply.status_code, reply.json()["detail"][0]["loc"]) == (422, place)


def test_openapi_describes_the_api(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert set(paths["/books/{book_id}"]) == {"get", "put", "delete"}
    assert {"201", "422", "503"} <= set(paths["/books"]["post"]["responses"])
    assert "NewBook" in str(paths["/books"]["post"]["requestBody"])
    assert {item["name"] for item in paths["/books"]["get"]["parameters"]} == {"after", "limit"}
