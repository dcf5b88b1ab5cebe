"""On a release of Locust or its client that the fast path does not know, stock code runs."""

import pytest


@pytest.fixture
def pretending(tmp_path):
    """The environment in which a package's metadata names a release still to come."""

    def environment(package):
        folder = tmp_path / "site" / f"{package}-2.999.0.dist-info"
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {package}\nVersion: 2.999.0\n")
        return {"PYTHONPATH": str(folder.parent)}

    return environment


def test_the_installed_releases_are_known(headroom, server):
    """If not, run the differential test at length on them, and then list them in versions.py."""
    run = headroom.quick(server.url, "--duration=200ms")

    assert (run.status, "fast path" in run.err) == (0, False)


@pytest.mark.parametrize("package", ["locust", "geventhttpclient"])
def test_an_unknown_release_runs_correctly_without_the_fast_path(
    headroom, start_server, pretending, package
):
    target, other = start_server(), start_server()
    locustfile = headroom.locustfile(f"""
        import sys
        events.quitting.add_listener(lambda **_: print(*sys.modules))
        class Visitor(FastHttpUser):
            tasks = [lambda user: user.client.get("/?drop=10&status=307&to={other.url}/away")]
    """)
    flags = ["-f", locustfile, "-H", "X-Api-Key: k3y"]
    run = headroom.quick(target.url, *flags, env=pretending(package))

    assert run.err.count(f"the fast path is off, as it does not know {package} 2.999.0") == 1
    assert "headroom.engine.clients" in run.err and "headroom.engine.http.fast_path" not in run.err
    assert (run.result["requests"], run.result["failures"]) == (100, 10)
    assert (target.seen()["paths"], other.seen()["paths"]) == ({"/": 100}, {"/away": 90})
    assert "k3y" in target.seen()["values"]["/"] and "k3y" not in other.seen()["values"]["/away"]


def test_a_plain_url_runs_on_an_unknown_release_and_follows_no_redirect(
    headroom, server, pretending
):
    run = headroom.quick(f"{server.url}/old?status=302", env=pretending("locust"))

    assert (run.status, run.err.count("the fast path is off")) == (0, 1)
    assert server.seen()["paths"] == {"/old": 100}


def test_a_release_that_lacks_what_a_run_rests_on_sends_nothing(headroom, server):
    locustfile = headroom.locustfile("""
        import geventhttpclient.client
        del geventhttpclient.client.IDEMPOTENT_METHODS
        class Visitor(FastHttpUser):
            tasks = [lambda user: user.client.get("/")]
    """)
    run = headroom.quick(server.url, "-f", locustfile)

    assert (run.status, server.seen()["times"]) == (2, [])
    assert "IDEMPOTENT_METHODS is missing, and a run needs it; install locust 2." in run.err
