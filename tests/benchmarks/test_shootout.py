"""The harness, on contenders that need no compiler."""

import platform
import shutil
from dataclasses import replace

import pytest

from benchmarks.shootout import publish
from benchmarks.shootout.__main__ import main
from benchmarks.shootout.contenders import CONTENDERS
from benchmarks.shootout.entries import App, Server
from benchmarks.shootout.page.files import draw
from benchmarks.shootout.plan import Choices, plan
from benchmarks.shootout.results import Results
from benchmarks.shootout.run import estimate

REAL = {each.name: each for each in CONTENDERS}
HELLO_ONLY = App(workloads=("hello",))
RUDE = f"sh -c 'sed -i s/Hello/Goodbye/ nginx.conf; exec {REAL['nginx'].command}'"
FIELD = [
    REAL["nginx"],
    Server("rude", "Rude", HELLO_ONLY, RUDE, config="nginx.conf"),
    Server("unbuilt", "Unbuilt", HELLO_ONLY, "true", packages="/no/such/folder/wheel"),
    Server("crash", "Crash", HELLO_ONLY, "sh -c 'echo no \"<b>|\" licence; exit 3'", python=None),
    Server("left-out", "Left out", HELLO_ONLY, "true"),
]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shootout")
    arguments = ["--output", str(folder / "run.jsonl"), "--rounds=1", "--seconds=1"]
    arguments += [f"--contender={name}" for name in ("ngin?", "rude", "unbuilt", "crash")]
    return main(arguments, FIELD, folder / "cache"), Results.read(folder / "run.jsonl")


def test_a_run_measures_what_was_chosen_and_keeps_every_failure(finished, tmp_path):
    status, results = finished
    assert status == 1
    assert set(results.contenders) == {"nginx", "rude", "unbuilt", "crash"}
    assert str(results.path.parent) not in results.path.read_text()
    for group in ("direct", "nginx"):
        good, rude, crash = (
            results.cells[n, group, "hello", 1] for n in ("nginx", "rude", "crash")
        )
        assert good["faults"] == {}
        assert min(good[name] for name in ("rate", "p50_ms", "p99_ms", "mb")) > 0
        assert "cpu_us" in good
        assert rude["rate"] == 0 and rude["faults"]["body"] > 0 and "p99_ms" not in rude
        assert crash["failure"] == "the server exited no <b>| licence"
    assert results.contenders["rude"]["versions"] == {"CPython": platform.python_version()}
    reason = results.contenders["unbuilt"]["failure"]
    assert "not found" in reason and "/no/such" not in reason

    page = draw(results, [*FIELD, *(c for c in CONTENDERS if c not in FIELD)])[
        "shootout-results.md"
    ]
    assert "| `unbuilt` | Unbuilt | **not built:** " in page
    assert r"failed in 1 of the rounds: the server exited no \<b\>\| licence |" in page

    # Cut off in the middle of a line, it is resumed for that cell alone.
    lines = results.path.read_text().splitlines(keepends=True)
    lost = next(line for line in lines if '["nginx","direct"' in line)
    lines.remove(lost)
    (cut := tmp_path / "cut.jsonl").write_text("".join(lines) + lost[:30])
    assert main(["--resume", str(cut), "--contender=nginx"], FIELD, tmp_path) == 0
    after = Results.read(cut).cells
    assert set(after) == set(results.cells)
    assert {key for key in after if after[key] != results.cells[key]} == {
        ("nginx", "direct", "hello", 1)
    }


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--contender=gunicron"], '"gunicron" matches none of flask-dev,'),
        (["--workload=nap"], '"nap" matches none of hello,'),
        (["--contender=nginx", "--workload=read"], "none of those contenders runs"),
        (["--rounds=0"], "not a whole number above 0"),
        (["--output", __file__], "exists; choose another"),
        (["--resume", __file__], "is not a shoot-out's results"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, complaint, capsys):
    with pytest.raises(SystemExit) as refusal:
        main([*arguments, "--list"])
    assert complaint in f"{refusal.value} {capsys.readouterr().err}"


def test_the_default_plan_is_balanced_shuffled_by_its_seed_and_under_an_hour():
    choices = Choices(seed=1)
    heats = plan(CONTENDERS, choices)
    assert heats == plan(CONTENDERS, choices) != plan(CONTENDERS, replace(choices, seed=2))
    assert [heat.round for heat in heats] == sorted(heat.round for heat in heats)
    rounds = [
        [heat.key(job)[:3] for heat in heats if heat.round == number for job in heat.jobs]
        for number in (1, 2, 3)
    ]
    assert rounds[0] != rounds[1] and sorted(rounds[0]) == sorted(rounds[1]) == sorted(rounds[2])
    assert {key[0] for key in rounds[0]} == set(REAL) and len(REAL) == len(CONTENDERS)
    assert all(heat.jobs[-1].name == "wait" for heat in heats if len(heat.jobs) == 3)
    assert estimate(heats, choices) < 50 * 60


def test_a_partial_run_is_published_only_on_demand(finished, tmp_path):
    lines = finished[1].path.read_text().splitlines(keepends=True)
    run = tmp_path / "run.jsonl"
    run.write_text(
        "".join(x for x in lines if not any(c.name in x for c in FIELD[1:4]) or x is lines[0])
    )
    committed = tmp_path / publish.COMMITTED
    committed.parent.mkdir(parents=True)

    publish.main([str(run)], tmp_path)
    with pytest.raises(SystemExit, match="not a full run"):
        publish.main([str(run), "--publish"], tmp_path)
    assert not committed.exists() and not (tmp_path / "docs").exists()

    publish.main([str(run), "--publish", "--partial"], tmp_path)
    shutil.rmtree(tmp_path / "docs")
    publish.main([], tmp_path)
    assert (tmp_path / "docs/shootout.md").read_text() == (tmp_path / "run/shootout.md").read_text()
