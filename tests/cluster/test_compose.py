import sys

import pytest

from tests.support.containers import (
    BESIDE_CONTAINERS,
    Compose,
    docker,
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
