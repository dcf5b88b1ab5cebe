"""A release's life under load. One test for each service, as every step needs the one before."""

import pytest

from tests.support.containers import build, edit, requests_logged
from tests.support.releases import CONTEXT, eventually, load, names
from tests.support.remote_traffic import BOOKS, EXAMPLES, RemoteTraffic

MIGRATION = """from alembic import op

revision, down_revision = "shelves", "0001"


def upgrade():
    op.execute("CREATE TABLE shelves (id integer)")
"""


def restarts(pod):
    return sum(status["restartCount"] for status in pod["status"].get("containerStatuses", []))


def later_images(service, folder):
    """One that greets differently, and one that cannot start."""
    project = service.copy(folder)
    edit(project / "src/shop/settings.py", '"Hello"', '"Howdy"')
    if service.has_database:
        (project / "migrations/versions/shelves.py").write_text(MIGRATION)
    changed = load(build(project))
    (project / "src/shop/app.py").write_text("raise RuntimeError('a bad release')")
    return changed, load(build(project))


def assert_migrated_first(release, pods):
    jobs = release.namespace.get("jobs")
    migrated = max(job["status"]["completionTime"] for job in jobs)
    assert all(migrated <= pod["metadata"]["creationTimestamp"] for pod in pods)


@pytest.mark.parametrize(
    "answers", [pytest.param("flask-none", marks=pytest.mark.thorough), "fastapi-postgres"]
)
def test_no_request_fails_from_install_to_a_broken_upgrade(built, cluster, tmp_path, answers):
    service = built(*answers.split("-"))
    changed, broken = later_images(service, tmp_path)
    postgres = cluster.postgres() if service.has_database else None
    release = cluster.release(service.project, service.image, postgres)
    namespace = release.namespace

    notes = release.deploy().stdout
    assert CONTEXT in notes and release.url in notes
    first = release.settled(2)
    assert "/readyz 200" in namespace.helm("test", "shop", "--logs")
    if postgres:
        assert_migrated_first(release, first)

    requests = EXAMPLES + BOOKS * service.has_database
    with RemoteTraffic(namespace.start_client(service.image), "shop", requests) as traffic:

        def check(step, pods, greeting):
            assert traffic.let_run() == {f"{greeting}, Ada!"}, step
            assert not traffic.failures, step
            assert not any(map(restarts, pods)), step

        check("install", first, "Hello")
        assert sum(requests_logged(namespace.kubectl("logs", name)) for name in names(first)) >= 40

        release.deploy(image=changed)
        check("upgrade", upgraded := release.settled(2), "Howdy")
        if postgres:
            assert_migrated_first(release, upgraded)
            assert postgres.query("SELECT count(*) FROM shelves") == "0"

        namespace.helm("rollback", "shop", "--wait")
        check("rollback", pods := release.settled(2), "Hello")

        namespace.kubectl("delete", "pod", min(names(pods)))
        check("pod deletion", release.settled(2), "Hello")

        # The newer pod would go by default, and it may have no clients yet.
        cheapest = "controller.kubernetes.io/pod-deletion-cost=-1"
        namespace.kubectl("annotate", "pod", max(names(pods)), cheapest)
        namespace.kubectl("scale", "deployment/shop", "--replicas=1")
        check("scale-down", last := release.settled(1), "Hello")
        assert not names(last) & names(pods)

        # It also sets back the count, which `kubectl scale` has taken from Helm.
        failed = release.deploy("ARGS=--no-hooks --timeout=5s", image=broken, check=False)
        assert failed.returncode != 0 and "deadline exceeded" in failed.stdout, failed.stdout
        crashed = eventually(lambda: list(filter(restarts, release.pods())), "a crash")
        assert "a bad release" in namespace.kubectl("describe", "pod", *names(crashed))
        check("broken upgrade", [namespace.get("pod", *names(last))], "Hello")

        namespace.helm("rollback", "shop", "--wait")
        check("rollback of that", pods := release.settled(2), "Hello")
        assert names(last) < names(pods)

    assert not traffic.failures
    assert len(traffic.answered) == len(requests)
    if postgres:
        assert postgres.query("SELECT count(*) FROM books") == str(traffic.answered["POST /books"])
