"""Reads a browser's recording, and picks out its requests to the service."""

import base64
import email.policy
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import parse_qsl, unquote, urlsplit

from haralyzer import HarEntry, HarParser

from headroom.commands.scenario.api.client import FORM, Reply
from headroom.commands.scenario.api.description import Api
from headroom.commands.scenario.traffic.tally import MOVED, why_not
from headroom.errors import CannotRun
from headroom.helpers.bodies import File
from headroom.wire.urls import origin

LARGEST, MOST_STEPS = 200 * 2**20, 200
_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"log"\s*:\s*\{')
_STATIC_TYPE = re.compile(r"^(image|font|audio|video)/|css|javascript|font|wasm|manifest")
_STATIC_PATH = re.compile(r"\.(m?js|css|map|ico|png|jpe?g|gif|svg|webp|avif|woff2?|ttf)$")
_OF_THE_APP = re.compile(r"(?i)authorization|if-match|.*(key|token|version)|x-(?!forwarded).*")


@dataclass(eq=False)
class Step:
    method: str
    path: str
    query: list[tuple[str, str]]
    headers: dict[str, str]  # that the app's own code has set
    media_type: str
    body: Any  # JSON, a form's fields, or text
    reply: Reply


@dataclass
class Recording:
    name: str
    steps: list[Step]
    left_out: Counter[str]  # requests, by why


def is_har(start: bytes) -> bool:
    return bool(_START.match(start))


def read(stream: IO[bytes], name: str, api: Api, url: str) -> Recording:
    """`url` is the service's. The recording may be of production, and so have another."""
    if len(raw := stream.read(LARGEST + 1)) > LARGEST:
        raise CannotRun(f"{name} is over {LARGEST // 2**20} MB; record a shorter visit")
    try:
        entries = [HarEntry(each) for each in HarParser(json.loads(raw)).har_data["entries"]]
        recording, base_path = Recording(name, [], Counter()), urlsplit(url).path
        site = _site(entries, api, url)
        for entry in entries:
            path = urlsplit(entry.url).path.removeprefix(base_path) or "/"
            if reason := _why_not(entry, path, site):
                recording.left_out[reason] += 1
            elif len(recording.steps) == MOST_STEPS:
                recording.left_out[f"after the first {MOST_STEPS}"] += 1
            else:
                recording.steps.append(_step(entry, path))
    except (ValueError, RecursionError) as error:
        raise CannotRun(f"{name} is not a whole HAR file; save it again: {error}") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise CannotRun(f"{name} is not a HAR file as browsers write them: {error!r}") from None
    return recording


def _site(entries: list[HarEntry], api: Api, url: str) -> Any:
    """The one that was asked for, or else that which is most like it."""
    described, answered = Counter[Any](), Counter[Any]()
    for entry in entries:
        if entry.url.startswith("http") and not _is_static(entry):
            site, path = origin(entry.url), unquote(urlsplit(entry.url).path)
            described[site] += bool(api.match(entry.request.method, path))
            answered[site] += bool(re.search("json|html", _content(entry).get("mimeType", "")))
    return max(answered, key=lambda s: (s == origin(url), described[s], answered[s]), default=None)


def _content(entry: HarEntry) -> Any:
    return entry.response.raw_entry.get("content") or {}


def _is_static(entry: HarEntry) -> bool:
    kind, path = _content(entry).get("mimeType") or "", urlsplit(entry.url).path
    return entry.request.method == "GET" and bool(
        _STATIC_TYPE.search(kind) or _STATIC_PATH.search(path)
    )


def _why_not(entry: HarEntry, path: str, site: Any) -> str | None:
    method, status = entry.request.method, entry.status
    if _is_static(entry):
        return "static files"
    if not entry.url.startswith("http") or origin(entry.url) != site:
        return "to other hosts"
    if not 200 <= status < 500:
        return "with no answer, or an error"
    if method == "GET" and status in (302, 303):
        return MOVED
    return why_not(method, path, status)


def _step(entry: HarEntry, path: str) -> Step:
    request, content = entry.request, _content(entry)
    text = content.get("text") or ""
    reply_headers = {each["name"].title(): each["value"] for each in entry.response.headers}
    reply_headers["Content-Type"] = content.get("mimeType") or ""
    is_coded = content.get("encoding") == "base64"
    answer = base64.b64decode(text) if is_coded else text.encode(errors="replace")
    media_type = request.mimeType or ""
    return Step(
        request.method,
        path,
        parse_qsl(urlsplit(entry.url).query, keep_blank_values=True),
        {
            h["name"].title(): h["value"]
            for h in request.headers
            if _OF_THE_APP.fullmatch(h["name"])
        },
        media_type.partition(";")[0],
        _body(media_type, request.text, request.raw_entry.get("postData", {}).get("params")),
        Reply(entry.url, path, entry.status, reply_headers, answer),
    )


def _body(media_type: str, text: str | None, listed: Any) -> Any:
    """Browsers give a form as text, as a list of fields, or as both."""
    with suppress(ValueError):  # as for JSON lines, which stay text
        if "json" in media_type and text and not isinstance(body := json.loads(text), str):
            return body
    if not media_type.startswith((FORM, "multipart/")):
        return text or None
    pairs: Any = ((each["name"], _listed(each)) for each in listed or ())
    if text:
        is_plain = media_type.startswith(FORM)
        pairs = parse_qsl(text, keep_blank_values=True) if is_plain else _parts(media_type, text)
    fields: dict[str, list[Any]] = {}
    for name, value in pairs:
        fields.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in fields.items()}


def _listed(field: Any) -> Any:
    if "fileName" in field:
        return File(field["fileName"], b"", field.get("contentType", ""))
    return field.get("value", "")


def _parts(media_type: str, text: str) -> Iterator[tuple[Any, Any]]:
    whole = f"Content-Type: {media_type}\r\n\r\n{text}"
    message: Any = email.message_from_string(whole, policy=email.policy.HTTP)
    for part in message.iter_parts():
        name, file = part.get_param("name", header="Content-Disposition"), part.get_filename()
        yield name, File(file, b"", part.get_content_type()) if file else part.get_payload()
