"""Every report is drawn from the JSON alone, and text stays text in each."""

import json
import re
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
import yaml
from markdown_it import MarkdownIt

from headroom.options import config
from headroom.report.files import spare_finished

EVERY_FILE = ("--html=r.html", "--markdown=r.md", "--junit=r.xml")
AWKWARD = "<script>x</script> [bold]a|b[/] `c` *d* ![e](f) &amp; {{ 7*7 }} :smile: é"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        if self.lasttag != "style":
            self.text += data


@pytest.fixture
def draw(headroom, fixtures):
    """Draws a saved result again, with some of its keys changed."""

    def draw(name, *flags, **changes):
        saved = json.loads((fixtures / name).read_text()) | changes
        (headroom.folder / "saved.json").write_text(json.dumps(saved))
        return headroom("report", "saved.json", *flags)

    return draw


def test_the_html_has_the_verdict_first_and_needs_no_network(draw, tmp_path):
    assert draw("find.json", "--html=new/folder/r.html", from_the_future=1).status == 0

    html = (tmp_path / "new/folder/r.html").read_text()
    page = Page(html)
    parts = ["PASS capacity 1,510/s", "6 replicas", "Latency against rate", "knee 1,510/s"]
    parts += ["Latency over time", "Errors over time", "Distribution", "Routes", "Conditions"]
    places = [page.text.index(part) for part in parts]
    assert places == sorted(places)
    assert page.tags.count("svg") == 4
    assert not {"script", "link", "img"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert not re.search(r"@import|url\((?!#)", html)


def test_the_values_file_has_the_charts_names(draw, tmp_path):
    draw("find.json", "--values=values.yaml")

    assert yaml.safe_load((tmp_path / "values.yaml").read_text()) == {
        "replicaCount": 6,
        "autoscaling": {"minReplicas": 6},
        "env": {"MAX_IN_FLIGHT": "231"},
    }


def test_text_stays_text(draw, tmp_path):
    text = AWKWARD + "\x1b[2J\x00\n# end"
    run = draw(
        "check.json",
        *EVERY_FILE,
        url=text,
        verdict="fail",
        checks=[{"code": "errors", "name": text, "verdict": "fail", "message": text}],
        errors=[{"route": "GET /", "message": text, "count": 1}],
    )

    assert run.out.count(AWKWARD) == 3
    assert "\x1b" not in run.out
    markdown = MarkdownIt().enable("table").render((tmp_path / "r.md").read_text())
    for page in (Page((tmp_path / "r.html").read_text()), Page(markdown)):
        assert page.text.count(AWKWARD) == 3
        assert not {"script", "img", "em"} & set(page.tags)
    suite = ElementTree.parse(tmp_path / "r.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("1", "1")
    assert suite.find("testcase/failure").get("message").startswith(AWKWARD)


def test_a_drills_events_are_marked_in_each_chart_over_time_and_stay_text(draw, fixtures, tmp_path):
    drill = json.loads((fixtures / "drill-kill.json").read_text())["drill"]
    drill["events"][0]["message"] = AWKWARD
    run = draw("drill-kill.json", *EVERY_FILE, drill=drill)

    page = Page((tmp_path / "r.html").read_text())
    assert page.text.count(f"4.4 s: {AWKWARD}") == 3
    assert "Replicas over time" in page.text
    assert not {"script", "img"} & set(page.tags)
    assert re.search(r"the loss +2-6 s +160 +23 ", run.out)


@pytest.mark.parametrize("seconds", [0, 1, 7200])
@pytest.mark.parametrize("ms", [None, 250])
def test_runs_of_any_length_can_be_drawn(draw, tmp_path, seconds, ms):
    point = {"requests": 5, "failures": 0, "p50_ms": ms, "p99_ms": ms}
    timeline = [{"second": second, **point} for second in range(seconds)]
    if seconds > 1:
        timeline[1] |= {"p50_ms": None, "p99_ms": None}
    run = draw("check.json", *EVERY_FILE, timeline=timeline, distribution=[[1, 2.0]])

    assert run.status == 0
    assert 1000 < (tmp_path / "r.html").stat().st_size < 200_000


def test_a_chart_over_time_has_a_gap_where_no_load_ran(draw, tmp_path):
    def strokes(seconds):
        point = {"requests": 5, "failures": 0, "p50_ms": 2, "p99_ms": 9}
        draw("check.json", "--html=r.html", timeline=[{"second": s, **point} for s in seconds])
        return (tmp_path / "r.html").read_text().count('class="line ')

    # Two charts of two lines each.
    assert strokes([*range(5), *range(25, 30)]) == strokes(range(30)) + 4


def test_a_drill_that_is_cut_short_spares_a_finished_result(fixtures, tmp_path):
    saved = shutil.copy(fixtures / "drill-kill.json", tmp_path / "drill.json")
    settings = config.load({"json": str(saved)})

    assert spare_finished(settings, ["json"]).json == tmp_path / "drill-partial.json"
    assert spare_finished(settings, []).json == saved
    assert (tmp_path / "drill-previous.json").read_bytes() == saved.read_bytes()


def test_two_reports_are_not_drawn_to_one_file(draw):
    outcome = draw("check.json", "--html=both", "--markdown=both")
    assert outcome.status == 2 and "give each its own" in outcome.err


def test_reports_drawn_again_match_the_first(headroom, server, tmp_path):
    first = headroom.quick(f"{server.url}/?drop=5", "--duration=1s", *EVERY_FILE)
    originals = [(tmp_path / name).read_text() for name in ("r.html", "r.md", "r.xml")]
    (tmp_path / "result.json").rename(tmp_path / "saved.json")
    again = headroom("report", "saved.json", "--html=2.html", "--markdown=2.md", "--junit=2.xml")

    assert again.out == first.out
    assert [(tmp_path / name).read_text() for name in ("2.html", "2.md", "2.xml")] == originals


@pytest.mark.parametrize(
    ("changes", "named"), [({"format": 2}, "has format 2"), ({"requests": "x"}, "$.requests")]
)
def test_a_file_that_is_no_result_is_named(draw, changes, named):
    run = draw("check.json", **changes)

    assert run.status == 2
    assert named in run.err


def test_a_full_disk_does_not_cost_the_other_reports(draw, tmp_path):
    run = draw("check.json", "--html=/dev/full", "--junit=r.xml")

    assert (run.status, (tmp_path / "r.xml").exists()) == (2, True)
    assert "PASS" in run.out
    assert "No space left" in run.err


@pytest.mark.parametrize(
    ("counts", "advice"),
    [
        ({404: 5, 405: 1, 500: 4}, "your own routes"),
        ({401: 10}, "log in"),
        ({404: 4, 503: 6}, "headroom find"),
    ],
)
def test_requests_that_no_rate_would_mend_are_not_blamed_on_capacity(draw, counts, advice):
    errors = [{"route": "GET /", "message": f"HTTP {s}", "count": n} for s, n in counts.items()]
    reasons = [{"code": "errors", "message": "10 failed"}]
    run = draw("check.json", verdict="fail", reasons=reasons, failures=10, errors=errors)
    assert advice in run.out.rpartition("Next: ")[2]
