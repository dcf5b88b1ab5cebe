import socket
import ssl

import httpx2
import pytest

from tests.support.projects import run
from tests.support.serving import wait_for
from tests.support.traffic import Traffic

CERT, KEY = 'my "cert"; $x.pem', "my key.pem"


def issue(folder, name):
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    run([*command, "-out", CERT, "-keyout", KEY], folder)
    return (folder / CERT).read_text()


def trusting(*certificates):
    return ssl.create_default_context(cadata="".join(certificates))


def served_certificate(serve):
    return ssl.get_server_certificate(("127.0.0.1", serve.port))


@pytest.mark.either_framework
def test_https_speaks_http2_and_lets_its_clients_go_in_a_drain(serve):
    certificate = issue(serve.folder, "one")
    serve.start(TLS_CERT_FILE=CERT, TLS_KEY_FILE=KEY, DRAIN_DELAY="4s")
    url = f"https://127.0.0.1:{serve.port}/echo/x"
    assert serve.get("/echo/x").status == 400
    with httpx2.Client(http2=True, verify=trusting(certificate)) as client:
        reply = client.post(url, content=b"body")
        assert (reply.http_version, reply.json()["url"]) == ("HTTP/2", url)

    context = trusting(certificate)
    context.set_alpn_protocols(["h2"])
    plain = socket.create_connection(("127.0.0.1", serve.port), 10)
    with context.wrap_socket(plain, server_hostname="127.0.0.1") as idle:
        idle.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\x04\0\0\0\0\0")
        serve.process.terminate()
        frames = b"".join(iter(lambda: idle.recv(4096), b""))
    assert b"\0\0\x08\x07\0" in frames  # GOAWAY
    assert httpx2.get(url, verify=trusting(certificate)).status_code == 200  # still in the delay


@pytest.mark.either_framework
def test_sighup_loads_a_new_certificate_without_loss_and_refuses_a_broken_one(serve):
    old = issue(serve.folder, "old")
    serve.start(TLS_CERT_FILE=CERT, TLS_KEY_FILE=KEY, CLIENT_MAX_AGE=0)
    new = issue(serve.folder, "new")
    with Traffic(serve.port, clients=4, gap=0.02, tls=trusting(old, new)) as traffic:
        assert served_certificate(serve) == old
        serve.reload()
        wait_for(lambda: served_certificate(serve) == new)
        (serve.folder / KEY).write_text("half a file")
        serve.reload()
        assert serve.logged("nginx keeps its old certificate")
        assert served_certificate(serve) == new
    assert traffic.failures == []
    assert not traffic.exchanges[-1].closed


@pytest.mark.parametrize("framework", ["flask"], indirect=True)
def test_an_outgoing_https_call_gives_way_under_gevent(serve):
    """The one worker calls itself, which can work only if ssl was patched in time."""
    certificate = issue(serve.folder, "one")
    serve.start(TLS_CERT_FILE=CERT, TLS_KEY_FILE=KEY, SSL_CERT_FILE=CERT, WEB_CONCURRENCY=1)
    with httpx2.Client(verify=trusting(certificate), timeout=30) as client:
        assert client.get(f"https://127.0.0.1:{serve.port}/call").json()["version"] == 1
    assert not serve.logged("MonkeyPatch")
