import re

import pytest

from tests.support.scenarios import assert_works, headroom


@pytest.mark.either_framework
def test_a_scenario_of_the_books_api_works_unedited_and_takes_weights_from_metrics(books, tmp_path):
    books.start(APP_MODULE="")
    url = f"http://127.0.0.1:{books.port}"
    said = headroom(tmp_path, "scenario", url, "--writes").stdout
    assert "Left out" not in said and "DELETE /books/" in said
    assert_works(tmp_path, url, said)

    metrics = f"http://127.0.0.1:{books.metrics_port}/metrics"
    said = headroom(tmp_path, "scenario", url, "--writes", "--traffic", metrics).stdout
    assert float(re.search(r"It covers (\S+)% of the traffic", said)[1]) > 98
