"""Render a generated project's chart with the real Helm, and no cluster."""

import json
import subprocess

import yaml

from tests.support.projects import ENVIRON


def parse(text):
    return [found for found in yaml.load_all(text, yaml.CSafeLoader) if found]


class Chart:
    def __init__(self, project):
        self.project, self.path = project, project / "k8s"

    def helm(self, *command, **values):
        return subprocess.run(
            ["helm", *command, "--namespace=store", "--values=-"],
            input=json.dumps(values, ensure_ascii=False),
            capture_output=True,
            text=True,
            env=ENVIRON,
        )

    def render(self, **values):
        result = self.helm("template", "shop", self.path, **values)
        assert result.returncode == 0, result.stderr
        return parse(result.stdout)

    def one(self, kind, **values):
        (found,) = (r for r in self.render(**values) if r["kind"] == kind)
        return found

    def pod(self, **values):
        return self.one("Deployment", **values)["spec"]["template"]["spec"]

    def settings(self, **values):
        (container,) = self.pod(**values)["containers"]
        return {item["name"]: item["value"] for item in container["env"]}

    def refusal(self, **values):
        result = self.helm("template", "shop", self.path, **values)
        assert result.returncode != 0, f"{values} was accepted"
        return result.stderr
