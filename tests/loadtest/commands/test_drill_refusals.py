"""What a drill refuses before it touches anything."""

from types import SimpleNamespace

import pytest

from headroom.commands.drill import address
from headroom.errors import CannotRun
from headroom.load import generator
from headroom.options import config
from headroom.report.progress import Progress
from headroom.targets.target import Replica


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ("drill scale", "--context NAME --deployment NAME, or --compose FILE"),
        ("drill rollout --deployment shop", "current one is never assumed"),
        ("check http://shop --rate 5 --in-cluster 2", "current one is never assumed"),
        ("check http://shop --rate 5 --in-cluster 2 --processes 2", "drop --processes"),
        ("drill autoscale --compose compose.yaml", "needs a cluster, not compose"),
        ("drill kill --compose missing.yaml", "no file at missing.yaml"),
        ("drill scale --replicas 4", "like 1,2,4"),
        ("drill scale --deployment=--all", "is not a name"),
    ],
)
def test_a_mistake_is_named_before_any_tool_is_run(headroom, arguments, fix):
    run = headroom(*arguments.split(), env={"PATH": ""})

    assert run.status == 2
    assert fix in run.err


def test_a_missing_kubectl_is_named(headroom):
    run = headroom("drill", "kill", "--context=test", env={"PATH": ""})

    assert (run.status, run.err) == (2, "headroom: kubectl is not on the PATH; install it\n")


@pytest.mark.parametrize("line", ['context = "production"', "yes = true"])
def test_a_file_can_neither_choose_the_cluster_nor_consent(tmp_path, line):
    (file := tmp_path / "capacity.toml").write_text(f"format = 1\n{line}\n")

    with pytest.raises(CannotRun, match="only on the command line"):
        config.load({}, file)


def test_a_drill_that_cannot_confirm_its_address_stops(server):
    """Its replicas log nothing, and no program can be run in them."""
    target = SimpleNamespace(
        name="shop", log_command=lambda _: ["true"], exec_command=lambda _: ["false"]
    )
    with generator.start(config.load({"url": server.url}), Progress()) as load:
        replicas = [Replica("shop-1", "node", ready=True)]
        drill = SimpleNamespace(target=target, replicas=replicas, load=load, progress=Progress())
        with pytest.raises(CannotRun, match=f"cannot confirm that {server.url} leads to shop"):
            address.refuse_stray_load(drill)
