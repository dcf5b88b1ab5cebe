"""Describes an HTML form as a description would describe its body."""

import re
from typing import Any

from headroom.commands.scenario.api.client import FORM
from headroom.helpers.pages import form_for, parsed

_SCHEMAS: dict[str, dict[str, Any]] = {
    "email": {"format": "email"},
    "url": {"format": "uri"},
    "date": {"format": "date"},
    "password": {"format": "password"},
    "datetime-local": {"const": "2035-01-15T12:00"},
    "time": {"const": "12:00"},
    "number": {"type": "integer"},
    "range": {"type": "integer"},
}
_LIMITS = {"maxlength": "maxLength", "minlength": "minLength", "min": "minimum", "max": "maximum"}
_COMPLAINT = re.compile(r"(?i)error|invalid|incorrect|is required|must ")


def body_of(form: Any) -> tuple[str, dict[str, Any]]:
    """Every field that a visitor would fill in. Hidden ones are read from each page anew."""
    fields: dict[str, Any] = {}
    for control in form.xpath(".//input[@name] | .//textarea[@name] | .//select[@name]"):
        if (schema := _schema(control)) is not None:
            fields.setdefault(control.name, schema)
    is_multipart = "multipart" in form.get("enctype", "")
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return "multipart/form-data" if is_multipart else FORM, {"schema": schema}


def _schema(control: Any) -> dict[str, Any] | None:
    kind = control.get("type", "text").lower()
    is_unticked = kind == "checkbox" and "required" not in control.attrib
    if kind in ("hidden", "submit", "button", "reset", "image") or is_unticked:
        return None
    if control.tag == "select":
        return {"enum": [each for each in control.value_options if each] or [""]}
    if kind in ("radio", "checkbox"):
        return {"const": control.get("value", "on")}
    if kind == "file":
        return {"contentMediaType": control.get("accept", "")}
    given = {word: control.get(name, "") for name, word in _LIMITS.items()}
    limits = {word: int(text) for word, text in given.items() if text.isdecimal()}
    return {"type": "string", **limits, **_SCHEMAS.get(kind, {})}


def is_shown_again(reply: Any, page: Any) -> bool:
    """A form that is refused comes back with status 200, and a complaint that it lacked."""
    if reply.status_code != 200 or not reply.is_html or form_for(reply, reply.path) is None:
        return False
    said, before = (parsed(each).text_content() for each in (reply, page))
    marked = parsed(reply).xpath("//*[contains(@class, 'error') or contains(@class, 'invalid')]")
    return bool(marked) or len(_COMPLAINT.findall(said)) > len(_COMPLAINT.findall(before))
