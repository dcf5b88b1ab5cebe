"""Namespaces, databases and releases that last as long as a test."""

from contextlib import ExitStack

from tests.support.containers import KIND_CLUSTER
from tests.support.releases import Namespace, Postgres, Release, load


class Cluster(ExitStack):
    """What it makes is deleted when it closes."""

    def __init__(self, request, folder):
        super().__init__()
        self.request, self.folder, self.namespaces = request, folder, []

    def namespace(self, standard="restricted"):
        self.namespaces.append(self.enter_context(Namespace(standard)))
        return self.namespaces[-1]

    def postgres(self):
        image = self.request.getfixturevalue("postgres_image")
        return Postgres(self.namespace("baseline"), image if KIND_CLUSTER else load(image))

    def release(self, project, image, postgres=None):
        """In a namespace of its own, and not deployed yet."""
        namespace = self.namespace()
        if postgres:
            namespace.apply("Secret", "shop", stringData={"DATABASE_URL": postgres.url})
        return Release(namespace, project, load(image), self.folder / f"{namespace.name}.json")
