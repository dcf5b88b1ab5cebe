"""The load tool's pages say what its code does."""

import ast
import re
import shlex
from typing import get_args

import click
import msgspec.inspect
import pytest

from benchmarks import scale as scale_benchmark
from headroom import cli
from headroom.analysis import drills, unmeasured
from headroom.analysis.fleet import curve, sizing
from headroom.commands import peak
from headroom.options import config
from headroom.options.settings import OPTIONS
from headroom.report.content import advice
from headroom.result import PERCENTILES, Drill, ErrorKind, Figures, Latency, Point, Result, Step
from tests.support.projects import ROOT

PACKAGE = ROOT / "loadtest/src/headroom"
SOURCE = "\n".join(path.read_text() for path in sorted(PACKAGE.rglob("*.py")))
REFERENCE, GUIDE, DRILLS = (
    (ROOT / f"docs/{name}.md").read_text() for name in ("headroom", "capacity", "drills")
)
README = (ROOT / "loadtest/README.md").read_text()
KINDS = cli.drill_group.commands
COMMANDS = {name: c for name, c in cli.main.commands.items() if name != "drill"} | KINDS


def section(title):
    return re.search(rf"(?ms)^#+ {re.escape(title)}.*?(?=^#+ |\Z)", REFERENCE)[0]


def rows(text, first_column):
    """The cells of every table that starts with this column."""
    tables = re.findall(rf"(?m)^\| {first_column} \|.*\n.*\n((?:\|.*\n)+)", text)
    assert tables
    lines = "".join(tables).splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def words(text):
    """Those that are written as code."""
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]+)`", text))))


def flags(text):
    return {word for word in words(text) if word.startswith("--")}


def sentence(text, start):
    return re.search(rf"(?s){re.escape(start)}.*?\.\s", text)[0]


def listed(*titles):
    return {f for title in titles for row in rows(section(title), "flag") for f in flags(row[0])}


def options(command):
    return {o: p for p in command.params if isinstance(p, click.Option) for o in p.opts}


def long_flags(command):
    return {flag for flag in options(command) if flag.startswith("--")}


def test_each_command_takes_the_flags_that_the_reference_gives_it():
    load = listed("What to send", "What must hold", "Load from inside")
    search, reports = listed("`find` and"), listed("Reports")
    expected = {
        "check": load | reports,
        "find": load | reports | search,
        "peak": listed("`peak`") | reports | flags(sentence(section("`peak`"), "It takes")),
        "compare": flags(sentence(section("`compare`"), "It takes")),
        "report": flags(sentence(section("Reports"), "`report` takes")),
        "scenario": flags(sentence(section("`scenario`"), "It takes")),
        "worker": flags(sentence(section("`worker`"), "It takes")),
    }
    for (kind,) in (words(row[0]) for row in rows(REFERENCE, "drill")):
        expected[kind] = load | (reports - {"--baseline", "--tolerance"})
        for flag, _, meaning in rows(section("Drills"), "flag"):
            only = re.match(r"(`\w+`(, )?)+:", meaning)
            if not only or kind in words(only[0]):
                expected[kind] |= flags(flag)
    expected["scale"] |= search

    assert expected == {name: long_flags(command) for name, command in COMMANDS.items()}


def test_each_flag_has_its_default_and_its_short_form():
    of_peak = rows(section("`peak`"), "flag")
    of_any = {flag: p for c in COMMANDS.values() for flag, p in options(c).items()}
    for row in rows(REFERENCE, "flag"):
        names, shown, _ = row
        for flag in flags(names) - {"--config"}:
            default = OPTIONS[flag.removeprefix("--")].default
            if row in of_peak and isinstance(own := options(COMMANDS["peak"])[flag].default, str):
                default = own
            if default:
                assert shown == {"false": "off"}.get(default, default), flag
            else:
                assert shown in ("", "none") or " " in shown, f"{flag} has no default"
            assert set(of_any[flag].opts) <= words(names)


def test_the_commands_are_listed():
    assert set(re.findall(r"(?m)^headroom (\w+)", REFERENCE)) == set(cli.main.commands)
    assert {row[0].strip("`") for row in rows(README, "command")} == set(cli.main.commands)


def test_the_exit_statuses_are_the_same_everywhere():
    ends = {"could not run": cli._COULD_NOT_RUN, "interrupted": cli._INTERRUPTED}
    statuses = cli._EXIT_STATUS | ends
    table = {int(status): meaning for status, meaning in rows(REFERENCE, "exit status")}

    assert table.keys() == set(statuses.values())
    for meaning, status in statuses.items():
        assert table[status].startswith(meaning)
        assert f"{status} {meaning}" in cli.main.help
    assert {row[0].lower(): int(row[1]) for row in rows(GUIDE, "verdict")} == cli._EXIT_STATUS


def test_the_keys_of_capacity_toml_are_those_that_the_reference_describes():
    text = section("capacity.toml")
    loading = (command for name, command in COMMANDS.items() if name != "scenario")
    typed = {flag for command in loading for flag in long_flags(command)}
    in_file = typed - flags(sentence(text, "The keys are"))

    assert {"url", *(flag[2:] for flag in in_file)} == OPTIONS.keys() - config._FLAGS_ONLY
    assert words(sentence(text, "It may have")) == set(config._ROUTE_KEYS)


def codes_given_to(*functions):
    """Each first argument that is written out. A check that passes gives no reason."""
    for call in ast.walk(ast.parse(SOURCE)):
        if isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] in functions:
            given = [getattr(argument, "value", None) for argument in call.args]
            if isinstance(given[0], str) and given[2:3] != ["pass"]:
                yield given[0]


def documented(first_column):
    return {code for row in rows(REFERENCE, first_column) for code in words(row[0])}


def test_every_reason_is_listed_and_advice_is_for_reasons_that_exist():
    all_wrong = peak._Totals(*[99] * len(peak._Totals.__struct_fields__))
    reasons = {
        *codes_given_to("Check", "cut_short", "_CutShort"),
        *re.findall(r'\bcode = "(\w+)"', SOURCE),
        *PERCENTILES,
        *get_args(unmeasured.Gap),
        *(code for code, _ in drills._FLOORS.values()),
        *(code for code, _, _ in peak._problems(all_wrong, config.load({}))),
    }

    assert documented("reason") == reasons
    assert advice._FOR_REASON.keys() <= reasons
    assert advice._AFTER_DRILL.keys() == KINDS.keys()


def test_every_warning_is_listed():
    assert documented("warning") == set(codes_given_to("Note", "note"))


def test_every_kind_of_error_is_listed():
    assert documented("kind") == set(get_args(ErrorKind))


def struct_in(kind):
    """The object that a key holds, alone, in a list or in place of null."""
    for inner in (kind, getattr(kind, "item_type", None), *getattr(kind, "types", ())):
        if isinstance(inner, msgspec.inspect.StructType):
            return inner.cls
    return None


def test_every_key_of_the_json_is_listed_with_the_keys_inside_it():
    figures, described = set(Figures.__struct_fields__), {None, Drill}
    assert words(sentence(REFERENCE, '"The figures" are')) == figures
    for struct, column in ((Result, "key"), (Drill, "key of `drill`")):
        meanings = {key: text for keys, text in rows(REFERENCE, column) for key in words(keys)}
        assert meanings.keys() == set(struct.__struct_fields__) - {"drill"}
        for field in msgspec.inspect.type_info(struct).fields:
            if (inner := struct_in(field.type)) not in described:
                described.add(inner)
                text = meanings[field.name]
                named = words(text) | (figures if "the figures" in text else set())
                assert set(inner.__struct_fields__) <= named, field.name
                # The other words are values, such as `node`.
                for word in named - set(inner.__struct_fields__):
                    assert f'"{word}"' in SOURCE, field.name


def test_the_times_that_drills_report_are_listed():
    (text,) = (text for key, text in rows(REFERENCE, "key of `drill`") if key == "`seconds_to`")
    reported = re.findall(r'(?:times|seconds_to)\["(\w+)"\]', SOURCE)

    assert words(text) - KINDS.keys() == set(reported)


def examples(page):
    """The arguments of each command in a block, with make's turned into headroom's."""
    script = "".join(re.findall(r"(?ms)^```\w*\n(.*?)^```", page)).replace("\\\n", "")
    for line in re.findall(r"(?m)^(?:\$ |\S+/bin/)?((?:headroom|make) .*)", script):
        program, name, *rest = shlex.split(line, comments=True)
        if program == "headroom":
            yield name, rest
        elif name in ("capacity", "find", "drill"):
            given = dict(word.split("=", 1) for word in rest)
            names = {"capacity": "check", "find": "find", "drill": given.get("DRILL", "scale")}
            yield names[name], shlex.split(given.get("ARGS", ""))


@pytest.mark.parametrize("page", [GUIDE, DRILLS, README], ids=["capacity", "drills", "README"])
def test_the_commands_on_a_page_are_understood(page):
    found = list(examples(page))
    assert found
    for name, arguments in found:
        with COMMANDS[name].make_context(name, arguments) as context:
            cli._settings({k: v for k, v in context.params.items() if k not in ("file", "master")})


@pytest.mark.parametrize("page", [REFERENCE, GUIDE], ids=["headroom", "capacity"])
def test_the_capacity_toml_on_a_page_is_read(page, tmp_path):
    (text,) = re.findall(r"(?s)```toml\n(.*?)```", page)
    (file := tmp_path / "capacity.toml").write_text(text)

    assert config.load({}, file).routes


def test_the_sizings_that_are_shown_follow_from_their_figures():
    figures = {"requests": 1, "failures": 0, "latency_ms": Latency(*[8.58] * 5)}
    step = Step(offered_rate=30, achieved_rate=30, verdict="pass", reasons=[], **figures)
    measured = re.findall(r"(?m)^ +([12]) +([\d.]+)/s ", DRILLS.partition("## 5.")[2])
    points = [Point(int(count), float(rate), "server", steps=[step]) for count, rate in measured]

    for sized, page in [
        (curve.size(curve.fit(points), points, 75, 0.7), DRILLS),
        (sizing.size(981, 3000, 0.7), GUIDE),
    ]:
        assert "\n  ".join(sized.arithmetic) in page


def test_the_drills_page_shows_the_route_that_its_figures_come_from():
    assert scale_benchmark.ROUTE.strip() in DRILLS


def test_the_readme_maps_every_module():
    table = " ".join(modules for row in rows(README, "floor") for modules in row)
    named = {PACKAGE / name for name in re.findall(r"`([\w/]+(?:\.py|\.lua|/))`", table)}

    assert set(PACKAGE.glob("[a-z]*")) <= named
    assert [path for path in named if not path.exists()] == []
