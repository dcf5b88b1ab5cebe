"""What the two test apps share. Tests rewrite `release.py` to change the code under a reload."""

import hashlib
import logging
import os
import time

from release import VERSION

log = logging.getLogger("shop")


def identity():
    return {"version": VERSION, "pid": os.getpid()}


def append(name, text):
    file = os.open(name, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, f"{text}\n".encode())
    os.close(file)


def hog_the_loop(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        pass


def describe(body):
    return {"size": len(body), "sha": hashlib.sha256(body).hexdigest()}


def make_noise(size):
    log.info("<" + "x" * size + ">")
    print("<" + "y" * size + ">")
