"""The one test behind nginx, supervisor and gunicorn, so that an upgrade that breaks them fails."""

from contextlib import closing
from http.client import HTTPConnection

from headroom_runtime.trial import serving


def test_the_app_answers_behind_the_real_servers():
    with serving() as port, closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/no/such/path")  # a route of your own would test more
        assert connection.getresponse().status < 500
