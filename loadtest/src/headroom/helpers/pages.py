"""Reads the forms and the links of an HTML page."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import lxml.html
from lxml.etree import ParserError

CSRF = re.compile(r"(?i)[cx]srf|authenticity_token|^_token$|VerificationToken")


def parsed(page: Any) -> Any:
    with suppress(ParserError):  # it is empty
        return lxml.html.document_fromstring(page.content or b"")
    return lxml.html.Element("html")


def action_of(form: Any, page: Any) -> str:
    """The URL that a form is sent to."""
    return urljoin(str(page.url), form.get("action") or "")


def form_for(page: Any, path: str) -> Any:
    """The page's form that posts to a URL with this ending, or None."""
    forms = (form for form in parsed(page).forms if form.method == "POST")
    return next((f for f in forms if urlsplit(action_of(f, page)).path.endswith(path)), None)


def hidden_fields(page: Any, path: str) -> dict[str, str]:
    form = form_for(page, path.partition("?")[0])
    inputs = () if form is None else form.xpath(".//input[@type='hidden'][@name]")
    return {each.name: each.get("value", "") for each in inputs}


def csrf_fields(page: Any) -> dict[str, str]:
    for element in parsed(page).xpath("//input[@name][@value] | //meta[@name='csrf-token']"):
        if CSRF.search(name := element.get("name")):
            return {name: element.get("value") or element.get("content", "")}
    return {}


def linked_ids(page: Any, template: str) -> list[int]:
    """The numbers that stand for the `{}` of a path such as /books/{} in the page's links."""
    return [int(each) for each in linked_names(page, template) if each.isdecimal()]


def linked_names(page: Any, template: str, but: Collection[str] = ()) -> list[str]:
    """`but` has the words that lead to other routes, as "new" does in /books/new."""
    pattern = re.compile(re.escape(template).replace(r"\{\}", "([^/]+)") + "/?$")
    links = (urljoin(str(page.url), link) for link in parsed(page).xpath("//a/@href"))
    site = urlsplit(str(page.url)).netloc
    found = (pattern.search(each.path) for each in map(urlsplit, links) if each.netloc == site)
    names = dict.fromkeys(unquote(each[1]) for each in found if each)
    return [each for each in names if each not in but]
