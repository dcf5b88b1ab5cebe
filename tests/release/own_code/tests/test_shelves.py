def test_a_shelf_is_added(client):
    assert client.put("/shelves/poetry").status_code == 200
