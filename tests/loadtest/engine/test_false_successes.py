"""Replies that look like successes, and are none."""

import pytest

LOGIN_FORM = "/enter?page=%3Cinput%20name%3Dp%20type%3Dpassword%3E"


def visiting(headroom, user_class, *lines):
    body = "".join(f"\n                {line}" for line in lines)
    return headroom.locustfile(f"""
        from urllib.parse import quote
        class Visitor({user_class}):
            @task
            def visit(self):{body}
    """)


def test_a_redirect_to_a_login_page_is_a_failed_request(headroom, server, user_class):
    file = visiting(
        headroom,
        user_class,
        "self.client.get('/a?status=302&to=/accounts/login/', name='by its path')",
        "self.client.get('/b?status=302&to=/sign_in', name='not followed', allow_redirects=False)",
        f"self.client.get('/c?status=302&to=' + quote('{LOGIN_FORM}'), name='by its form')",
        "self.client.post('/logout?status=303&to=/login', name='a logout')",
        "self.client.post('/d?status=303&to=/blog/logins-explained', name='elsewhere')",
        "with self.client.get('/e?status=302&to=/login', name='meant', catch_response=True) as r:",
        "    r.success()",
    )
    run = headroom.quick(server.url, "-f", file)

    failed = {name for name, route in run.routes.items() if route["failures"]}
    assert failed == {"GET by its path", "GET not followed", "GET by its form"}
    assert run.status == 1 and "log in with -H" in run.out


def test_a_plain_url_that_leads_to_a_login_fails(headroom, server):
    run = headroom.quick(f"{server.url}/orders?status=302&to=/login")

    assert (run.status, run.result["failures"]) == (1, 100)


def test_routes_that_all_lead_to_one_page_were_not_measured(headroom, server):
    lines = (f"self.client.get('/{path}?status=302&to=/consent')" for path in "ab")
    run = headroom.quick(server.url, "-f", visiting(headroom, "FastHttpUser", *lines))

    assert (run.status, run.reasons) == (3, ["redirected"])


@pytest.mark.parametrize("has_locustfile", [False, True])
def test_reject_fails_a_reply_that_holds_the_text(headroom, server, has_locustfile):
    path = "/?page=%7B%22errors%22:[1]%7D"
    target = [f"{server.url}{path}"]
    if has_locustfile:
        target = [server.url, "-f", visiting(headroom, "HttpUser", f"self.client.get('{path}')")]
    run = headroom.quick(*target, "--reject", '"errors"')

    assert (run.status, run.result["errors"][0]["message"]) == (1, 'the body contains ""errors""')
    assert headroom.quick(*target, "--reject", "fine").status == 0


def test_work_that_is_put_off_unseen_is_inconclusive(headroom, server):
    run = headroom.quick(f"{server.url}/?status=202")

    assert (run.status, run.reasons) == (3, ["put_off"]) and "Next: add --metrics" in run.out


def test_a_generator_that_runs_out_of_ports_says_so(headroom, server):
    file = headroom.locustfile("""
        import errno, gevent.socket
        def connect(self, address):
            raise OSError(errno.EADDRNOTAVAIL, "Cannot assign requested address")
        class Visitor(FastHttpUser):
            @task
            def visit(self):
                gevent.socket.socket.connect = connect
                self.client.get("/")
    """)
    run = headroom.quick(server.url, "-f", file)

    assert (run.status, run.reasons[0]) == (3, "generator")
    assert "ran out of ports" in run.out and "Next: widen net.ipv4.ip_local_port_range" in run.out
