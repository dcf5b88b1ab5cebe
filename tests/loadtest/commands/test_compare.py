"""The command, on stub servers. tests/loadtest/analysis has its rules."""


def test_two_servers_that_are_not_ours_are_compared_by_their_replies(headroom, server):
    file = headroom.locustfile("""
        class Visitor(FastHttpUser):
            @task
            def home(self):
                self.client.get(f"/?delay={0.3 * self.host.endswith('new')}", name="/")
    """)
    flags = "--rate=10", "--duration=1s", "--warmup=0", "--json=result.json", "-f", file
    run = headroom("compare", f"{server.url}/base", f"{server.url}/new", *flags)

    assert (run.status, run.reasons) == (1, ["regression"])
    assert "FAIL  GET /: a median latency of 3" in run.out
    assert run.result["changes"][0]["figures"]["cpu_ms"] == [None, None]
