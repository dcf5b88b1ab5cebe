"""Build and run real images, on the engine that scripts/test-cluster.sh provides."""

import json
import os
import re
import secrets
import shlex
import subprocess

from tests.support.projects import ENVIRON, ROOT, run

SCRIPTS = ROOT / "scripts/cluster"
KIND_CLUSTER = os.environ.get("KIND_CLUSTER")
# Prefixes for a command. The built-in engine has a network of its own, with no way out.
ONLINE = [] if KIND_CLUSTER else [SCRIPTS / "docker.sh", "online"]
BESIDE_CONTAINERS = [] if KIND_CLUSTER else [SCRIPTS / "docker.sh", "run"]


def output(*command, stdin="", cwd=None, **environ):
    """Standard output alone, so that a warning does not spoil JSON."""
    command = list(map(str, command))
    result = subprocess.run(
        command, input=stdin, cwd=cwd, env=ENVIRON | environ, capture_output=True, text=True
    )
    assert result.returncode == 0, f"{shlex.join(command)}\n{result.stdout}{result.stderr}"
    return result.stdout.strip()


def docker(*arguments):
    return output("docker", *arguments)


def inspect(name):
    return json.loads(docker("inspect", name))[0]


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(3)}"


def edit(path, old, new):
    assert old in path.read_text(), f"{path} has no {old!r}"
    path.write_text(path.read_text().replace(old, new))


def make_image(project, check=True):
    """`make image`, with the tag and what it printed."""
    tag = unique("build")
    result = run([*ONLINE, "make", "image", "IMAGE=localhost/shop", f"TAG={tag}"], project, check)
    return f"localhost/shop:{tag}", result


def tag_by_content(built):
    """Moves an image to a tag that follows from its content, so runs cannot mix theirs up."""
    image = f"{built.partition(':')[0]}:id-{inspect(built)['Id'][-12:]}"
    docker("tag", built, image)
    docker("rmi", built)
    return image


def build(project):
    built, _ = make_image(project)
    return tag_by_content(built)


def postgres_image():
    if KIND_CLUSTER:
        docker("pull", "postgres:17")
        return "postgres:17"
    image, folder = "localhost/postgres:17", SCRIPTS / "postgres"
    run([*ONLINE, "docker", "build", "--build-arg", "BASE_IMAGE", "--tag", image, "."], folder)
    return image


def requests_logged(log):
    return log.count('"logger":"access"')


class Compose:
    """A project's compose.yaml, under a name of its own and on a port that Docker picks."""

    def __init__(self, project, **environ):
        self.project, self.name = project, unique("test")
        self.environ = {"COMPOSE_PROJECT_NAME": self.name, "PORT": "0", **environ}

    def __call__(self, *arguments, before=()):
        return output(*before, "docker", "compose", *arguments, cwd=self.project, **self.environ)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            routine = re.compile(r'"logger":"access"|while connecting to upstream')
            print(*(x for x in self("logs").splitlines() if not routine.search(x)), sep="\n")
        self("down", "--volumes", "--timeout=5")
        run(["docker", "rmi", self.image], self.project, check=False)

    def up(self, *arguments):
        """The first one builds the image, and so may fetch packages."""
        first = not docker("images", "--quiet", self.image)
        self("up", "--wait", *arguments, before=ONLINE if first else ())
        return self

    @property
    def image(self):
        return f"{self.name}:compose"

    @property
    def url(self):
        """For a command that starts with BESIDE_CONTAINERS."""
        return f"http://{self('port', 'balancer', '8000')}"

    def replicas(self):
        return self("ps", "--quiet", "app").split()
