"""Kept-alive load from inside a container, which has only the standard library to offer.

Arguments: HOST:PORT, and a JSON list of [method, path, body]. Each line of input gets a tally so
far, and so does the end of input. It never retries: that would hide a loss.
"""

import http.client
import itertools
import json
import sys
import threading
import time
from collections import Counter

CLIENTS = 8

address, requests = sys.argv[1], json.loads(sys.argv[2])
stopping, lock = threading.Event(), threading.Lock()
answered, greetings, failures = Counter(), Counter(), []


def send(connection, method, path, body):
    connection.request(method, path, body, {"Content-Type": "application/json"})
    reply = connection.getresponse()
    text = reply.read()
    if reply.status not in (200, 201):
        raise http.client.HTTPException(reply.status, text)
    return json.loads(text)


def client(number):
    connection = http.client.HTTPConnection(address, timeout=30)
    for method, path, body in itertools.islice(itertools.cycle(requests), number, None):
        if stopping.wait(0.02):
            return
        failure = {"request": f"{method} {path}", "sent": time.time()}
        failure["kept_alive"] = connection.sock is not None
        try:
            reply = send(connection, method, path, body)
        except (OSError, ValueError, http.client.HTTPException) as error:
            connection.close()
            with lock:
                failures.append(failure | {"error": repr(error), "ended": time.time()})
        else:
            with lock:
                answered[f"{method} {path}"] += 1
                if "message" in reply:
                    greetings[reply["message"]] += 1


def report():
    with lock:
        print(json.dumps({"answered": answered, "greetings": greetings, "failures": failures}))
    sys.stdout.flush()


threads = [threading.Thread(target=client, args=[number]) for number in range(CLIENTS)]
for thread in threads:
    thread.start()
for _ in sys.stdin:
    report()
stopping.set()
for thread in threads:
    thread.join()
report()
