"""JUnit XML, with a test case for each check. An inconclusive one is an error, not a failure."""

from xml.etree import ElementTree

from headroom.report.content import summary
from headroom.result import Result
from headroom.wire.text import printable

_ELEMENTS = {"fail": "failure", "inconclusive": "error"}


def render(result: Result) -> str:
    verdicts = [check.verdict for check in result.checks]
    name = printable(f"headroom.{result.command}")
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=name,
        tests=str(len(verdicts)),
        failures=str(verdicts.count("fail")),
        errors=str(verdicts.count("inconclusive")),
        time=f"{result.duration_s:g}",
        timestamp=printable(result.started_at),
    )
    about = {"service": summary.service(result), "data": summary.data(result)}
    about["covers"] = result.conditions.get("covers", "")
    if any(about.values()):
        properties = ElementTree.SubElement(suite, "properties")
        for key in filter(about.get, about):
            ElementTree.SubElement(properties, "property", name=key, value=printable(about[key]))
    for check in result.checks:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=printable(check.name))
        message = printable(check.message)
        if tag := _ELEMENTS.get(check.verdict):
            element = ElementTree.SubElement(case, tag, type=printable(check.code), message=message)
            element.text = printable(result.diagnosis.message) if result.diagnosis else None
        ElementTree.SubElement(case, "system-out").text = message
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"
