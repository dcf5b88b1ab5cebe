def test_an_unknown_path_is_json_with_the_request_id(client):
    reply = client.get("/no/such/path", headers={"X-Request-ID": "abc"})
    assert reply.status_code == 404
    assert reply.json() == {"detail": "Not Found", "request_id": "abc"}


def test_a_crash_is_json_and_reveals_nothing(app, client):
    @app.get("/crash")
    def crash():
        raise RuntimeError("a secret")

    reply = client.get("/crash", headers={"X-Request-ID": "abc"})
    assert reply.status_code == 500
    assert reply.json() == {"detail": "Internal Server Error", "request_id": "abc"}
