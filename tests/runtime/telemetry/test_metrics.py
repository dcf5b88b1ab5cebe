import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.serving import request, wait_for

COUNT = "http_request_duration_seconds_count"


@pytest.mark.either_framework
def test_counts_are_summed_over_workers_and_survive_the_death_of_one(serve, framework):
    serve.start(WEB_CONCURRENCY=4)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve.get, [f"/v1/items/{number}" for number in range(1000)]))
    route = {"flask": "/v1/items/<id>", "fastapi": "/v1/items/{id}"}[framework]
    labels = {"method": "GET", "route": route, "status": "200"}
    wait_for(lambda: serve.metric(COUNT, **labels) == 1000)
    victim = serve.family("gunicorn")[1]
    victim.kill()
    victim.wait(10)
    assert [serve.metric(COUNT, **labels) for _ in range(5)] == [1000] * 5
    assert serve.metric("sales_total") == 1000
    assert serve.metric("http_request_duration_seconds_bucket", le="+Inf", **labels) == 1000


@pytest.mark.either_framework
def test_early_series_still_count_once_later_ones_have_grown_the_file(serve):
    serve.start(WEB_CONCURRENCY=1)
    for code in [*range(400, 440)] * 2:
        serve.get(f"/status/{code}")
    assert next(serve.temp.glob("*/metrics/histogram_http_*")).stat().st_size > 2**16
    wait_for(lambda: [sample.value for sample in serve.samples(COUNT)] == [2] * 40)


def test_a_duration_lands_in_its_bucket(running):
    running.get("/work?wait=1.01")
    wait_for(lambda: running.metric(COUNT, route="/work") == 1)
    bucket = "http_request_duration_seconds_bucket"
    assert [running.metric(bucket, route="/work", le=le) for le in ("1.0", "10.0")] == [0, 1]
    assert 1 < running.metric("http_request_duration_seconds_sum", route="/work") < 10


def test_random_urls_and_methods_add_no_series(running):
    chance = random.Random(1)
    for _ in range(500):
        word = "".join(chance.choices("ABCDEFGHIJKLMNOP", k=8))
        method = chance.choice(["GET", word, "PROPFIND", "MKCOL", "PURGE"])
        request(running.port, method, f"/{word}")
    series = {tuple(sorted(sample.labels.values())) for sample in running.samples(COUNT)}
    assert series - {("/work", "200", "GET")} == {
        ("404", "GET", "unmatched"),
        ("404", "other", "unmatched"),
    }
    assert len(running.samples("proxy_errors_total")) <= 5
