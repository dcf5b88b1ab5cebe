import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import containers
from tests.support.cluster import Cluster
from tests.support.projects import generate, locked, run
from tests.support.releases import CONTEXT, eventually


def pytest_collection_modifyitems(items):
    """The slowest go first, so that none is left running by itself at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_lifecycle.py", "test_tutorial.py"))
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.timeout(900))  # the first to need an image builds it


@pytest.fixture(scope="session", autouse=True)
def _provided():
    if not CONTEXT:
        pytest.fail("these need an engine and a cluster: run make test-cluster", pytrace=False)


@dataclass
class Service:
    project: Path
    image: str
    has_database: bool

    def copy(self, folder):
        """The project, to change and `build`."""
        return Path(shutil.copytree(self.project, folder / "shop"))


@pytest.fixture(scope="session")
def built(shared_folder):
    """built("flask", "none"): a project as generated, and its image. Shared: do not change it."""

    def build_once(framework, database):
        folder = shared_folder / f"image-{framework}-{database}"
        with locked(f"{folder}.lock"):
            if not (folder / "image").exists():
                project = generate(folder, "-f", framework=framework, database=database)
                (folder / "image").write_text(containers.build(project))
        return Service(folder / "shop", (folder / "image").read_text(), database != "none")

    return build_once


@pytest.fixture(scope="session")
def postgres_image():
    return containers.postgres_image()


@pytest.fixture(scope="session")
def metrics():
    """Waits until an autoscaler can read CPU use."""
    ask = ["kubectl", "--context", CONTEXT, "top", "nodes"]
    eventually(lambda: run(ask, ".", False).returncode == 0, "metrics-server", timeout=600)


@pytest.fixture
def cluster(request, tmp_path):
    failures = request.session.testsfailed
    with Cluster(request, tmp_path) as cluster:
        yield cluster
        if request.session.testsfailed > failures:
            print(*(namespace.diagnosis() for namespace in cluster.namespaces), sep="\n")
