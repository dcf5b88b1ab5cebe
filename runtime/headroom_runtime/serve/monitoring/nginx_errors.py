"""Read the lines of nginx's error log that are about a request.

Each is a cause and a context, which quotes the URL, the Referer and the Host. nginx escapes none of
them, and cuts a line at 2 KB. So a line is rebuilt from the parts that are known to be safe.
"""

import re

CONTEXT = re.compile(r", client: ([\w.:]+), server: ")
REQUEST = re.compile(r', request: "([A-Z_-]+) +(?:https?://[^/?#\s]*)?(/[^?#\s]*)')
UPSTREAM = re.compile(r', upstream: "(\w+://(?:unix:[\w./-]+|[\w.:\[\]-]+))')
# A cause may quote a file, a URL or a zone. Any other quoted text may be a header.
HARMLESS = re.compile(r'(?:[^"]*(?:"/[^"?#]*"|zone "\w+"))*[^"]*')
CUT_OFF = re.compile(
    r"\*\d+ (upstream timed out|upstream prematurely closed|(?:readv|recv)\(\) failed)"
    r"[^,]* while (?:reading upstream|sending to client), "
)
# The app has closed a WebSocket while the client's last frames were on their way.
CROSSED_CLOSE = re.compile(r"\*\d+ \w+\(\) failed \([^,]*\) while proxying upgraded connection, ")


def without_secrets(message: str) -> str:
    """Keeps the cause, the client's address, the method, the path and the upstream's address."""
    context = CONTEXT.search(message)
    if not context:
        return _without_values(message, is_whole=False)
    parts = [_without_values(message[: context.start()], is_whole=True), f"client: {context[1]}"]
    if request := REQUEST.search(message, context.end()):
        parts.append(f'request: "{request[1]} {request[2]}"')
    if upstream := UPSTREAM.search(message, context.end()):
        parts.append(f'upstream: "{upstream[1]}"')
    return ", ".join(parts)


def _without_values(cause: str, is_whole: bool) -> str:
    rest = HARMLESS.sub("", cause, count=1)
    if not rest:
        return cause
    path = re.match(r'"(/[^"?#]*)\?', rest)
    # A value may have quotes of its own, so it reaches to the last one.
    ending = rest.rpartition('"')[2] if is_whole else ""
    return f'{cause.removesuffix(rest)}"{path[1] if path else "..."}"{ending}'


def status_of_cut_off(message: str) -> str | None:
    """If a reply failed after its headers, the status that it would have had before them."""
    if found := CUT_OFF.match(message):
        return "504" if found[1] == "upstream timed out" else "502"
    return None
