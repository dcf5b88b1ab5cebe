import pytest

from tests.support.charts import Chart
from tests.support.projects import generate


@pytest.fixture(scope="session")
def chart(tmp_path_factory):
    return Chart(generate(tmp_path_factory.mktemp("chart")))


@pytest.fixture(scope="session")
def database_chart(tmp_path_factory):
    return Chart(
        generate(tmp_path_factory.mktemp("chart"), framework="fastapi", database="postgres")
    )


@pytest.fixture(params=["chart", "database_chart"])
def each_chart(request):
    return request.getfixturevalue(request.param)
