from headroom_runtime.serve.monitoring import shedding_log


def test_a_lull_while_the_queue_builds_up_again_does_not_split_an_overload(
    tmp_path, monkeypatch, caplog
):
    log = shedding_log.SheddingLog(tmp_path / "flag")
    for second in range(20):
        monkeypatch.setattr(shedding_log, "monotonic", lambda now=second: now)
        if second in (0, 5):
            log.note_refusals("queue", 100)
        log.log_changes()

    started, ended = caplog.messages
    assert started.startswith("shedding started")
    assert ended.startswith("shedding ended after 5.0 s: 200 refused")
    assert not log.flag.exists()
