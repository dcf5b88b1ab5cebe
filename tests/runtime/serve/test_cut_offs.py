import json
from collections import Counter

from headroom_runtime.serve.monitoring.cut_offs import CutOffs


def error(connection, path):
    cause = "upstream prematurely closed connection while reading upstream"
    return f'*{connection} {cause}, client: ::1, server: , request: "GET {path}?a HTTP/2.0"'


def logged(cut_offs, connection, path, request_id):
    entry = {"time": "", "logger": "access", "request_id": request_id, "method": "GET"}
    entry |= {"path": path, "status": 200, "client": f"::1 {connection}*"}
    corrected = json.loads(cut_offs.correct(json.dumps(entry, separators=(",", ":")) + "\n"))
    assert corrected["client"] == "::1"
    return corrected["status"]


def test_only_the_reply_that_was_cut_is_corrected_and_only_once():
    cut_offs = CutOffs(Counter())
    assert cut_offs.note_error(error(7, "/events"))
    replies = [(8, "/events"), (7, "/other"), (7, "/events"), (7, "/events")]
    assert [logged(cut_offs, *each, "id") for each in replies] == [200, 200, 502, 200]


def test_a_cut_that_a_worker_announced_is_counted_once_and_hides_no_other():
    cut_offs = CutOffs(Counter())
    cut_offs.note_notice("444", "ours")
    assert [cut_offs.note_error(error(number, "/events")) for number in (1, 2)] == [False, True]
    assert logged(cut_offs, 1, "/events", "ours") == 444
    assert logged(cut_offs, 2, "/events", "other") == 502
    assert cut_offs.counts == {"444": 1, "502": 1}
