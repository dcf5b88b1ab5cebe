"""docs/tutorial.md, from its first command to a deployment that answers."""

import re

import yaml

from tests.support.containers import ONLINE, unique
from tests.support.projects import ROOT, run
from tests.support.releases import CONTEXT, Release, load

PAGE = (ROOT / "docs/tutorial.md").read_text()
# So that a busy machine reaches the same verdicts, and the pods fit beside those of other tests.
ADAPTED = {
    'p99 = "250ms"': 'p99 = "5s"',
    "--target 3000": "--target 50 --max-rate 100",
    "VALUES=size.yaml": "VALUES=size.yaml ARGS=--set=resources.requests.cpu=50m",
    "path/to/this/repository": str(ROOT),
    "registry.example.com": "localhost",
    "staging": str(CONTEXT),
}


def test_the_tutorial_ends_in_the_sized_deployment(cluster, tmp_path):
    namespace, tag, text = cluster.namespace(), unique("tutorial"), PAGE
    for printed, used in (ADAPTED | {":1.0": f":{tag}", "TAG=1.0": f"TAG={tag}"}).items():
        assert printed in text
        text = text.replace(printed, used)
    text = re.sub(r"(NAMESPACE=|-n )shop", rf"\g<1>{namespace.name}", text)
    (config := tmp_path / "config.yaml").write_text(f"replay_dir: {tmp_path}/replay")
    folder, outputs = tmp_path, []

    for kind, block in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text):
        if kind in ("python", "toml"):
            (folder / block.split()[1]).write_text(block)
        for line in block.splitlines() if kind == "sh" else ():
            if line.startswith("cd "):
                folder /= line.split()[1]
            elif line.startswith("docker push"):  # the test cluster has no registry
                load(line.split()[2])
            else:
                command = [*(ONLINE if "make image" in line else ()), "sh", "-c", line]
                done = run(command, folder, "# fails" not in line, COOKIECUTTER_CONFIG=str(config))
                outputs.append(done.stdout)

    failed, passed = (output for output in outputs if "/s offered for" in output)
    place = re.search(r"in \w+\(\), src/\S+", PAGE)[0]
    assert "\nFAIL " in failed and "the event loop was blocked" in failed and place in failed
    assert place in (ROOT / "README.md").read_text() and "\nPASS " in passed
    sized = yaml.safe_load((folder / "size.yaml").read_text())
    pods = Release(namespace, folder, "", None).settled(sized["replicaCount"])
    assert pods[0]["spec"]["containers"][0]["resources"]["limits"] == sized["resources"]["limits"]
    assert "Succeeded" in outputs[-1]
