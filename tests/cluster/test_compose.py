import sys

import pytest

from tests.support.containers import (
    BESIDE_CONTAINERS,
    Compose,
    docker,
    edit,
    inspect,
    output,
    requests_logged,
)
from tests.support.releases import eventually
from tests.support.remote_traffic import BOOKS, EXAMPLES, RemoteTraffic


@pytest.mark.parametrize(
    "answers", [pytest.param("flask-none", marks=pytest.mark.thorough), "fastapi-postgres"]
)
def test_up_serves_and_replicas_come_and_go_with_no_failure(built, request, tmp_path, answers):
    service = built(*answers.split("-"))
    project = service.copy(tmp_path)
    (project / ".env").write_text("GREETING=Howdy\nPORT=9000\nBIND_ADDRESS=127.0.0.1\n")
    images = {}
    if service.has_database:
        images["POSTGRES_IMAGE"] = request.getfixturevalue("postgres_image")

    with Compose(project, **images) as compose:
        compose.up()
        fetch = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read())"
        assert "My Service" in output(*BESIDE_CONTAINERS, sys.executable, "-c", fetch, compose.url)

        client = ["docker", "run", "--rm", "-i", "--no-healthcheck"]
        client += [f"--network={compose.name}_default", compose.image]
        requests = EXAMPLES + BOOKS * service.has_database
        with RemoteTraffic(client, "balancer:8000", requests) as traffic:
            compose.up("--scale", "app=3")
            replicas = compose.replicas()
            assert len(replicas) == 3
            eventually(
                lambda: all(requests_logged(docker("logs", name)) >= 20 for name in replicas),
                "traffic at every replica",
                timeout=60,
            )
            assert {inspect(name)["HostConfig"]["NanoCpus"] for name in replicas} == {10**9}
            compose.up("--scale", "app=1")
            assert len(compose.replicas()) == 1
            assert traffic.let_run() == {"Howdy, Ada!"}
        assert not traffic.failures
        assert len(traffic.answered) == len(requests)


def test_a_replica_that_is_stopping_gets_no_write(built, tmp_path):
    """Docker lists it to the last, and a write that met its port closing could not be repeated."""
    project = built("fastapi", "none").copy(tmp_path)
    (project / ".env").write_text("WEB_CONCURRENCY=1\nDRAIN_DELAY=10m\n")
    edit(project / "compose.yaml", "    cpus:", "    healthcheck: {interval: 1s}\n    cpus:")

    with Compose(project) as compose:
        stopping, staying = compose.up("--scale", "app=2").replicas()
        tell_to_stop(stopping)
        client = ["docker", "exec", "-i", staying]
        with RemoteTraffic(client, "balancer:8000", EXAMPLES[:2]) as traffic:
            eventually(lambda: requests_logged(docker("logs", stopping)) >= 20, "reads at both")
        assert not traffic.failures and traffic.answered["POST /examples/greetings"]
        assert '"method":"POST"' in docker("logs", staying)
        assert '"method":"POST"' not in docker("logs", stopping)

        tell_to_stop(staying)
        with RemoteTraffic(client, "balancer:8000", EXAMPLES[1:2]) as traffic:
            assert not traffic.answered
        assert all(each["error"].startswith("HTTPException(502") for each in traffic.failures)


def tell_to_stop(replica):
    docker("kill", "--signal=TERM", replica)
    ask = "import http.client as h; c = h.HTTPConnection('localhost:8000'); "
    ask += "c.request('GET', '/readyz'); print(c.getresponse().status)"
    eventually(lambda: docker("exec", replica, "python", "-c", ask) == "503", "it to be unready")
