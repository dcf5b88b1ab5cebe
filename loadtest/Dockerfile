# The load tool, for `--in-cluster`. The locustfile is sent at each run, so build this again only
# when the tool or its packages change.
ARG BASE_IMAGE=python:3.13-slim
FROM ${BASE_IMAGE}
RUN pip install --no-cache-dir "uv==0.13.*"
ENV UV_PROJECT_ENVIRONMENT=/opt/venv UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /app
# The brackets make the lock file optional.
COPY pyproject.toml uv.loc[k] ./
RUN uv sync --no-default-groups --no-install-project
COPY src src
RUN uv sync --no-default-groups --no-editable
ENV PATH=/opt/venv/bin:$PATH HOME=/tmp
USER 10001:10001
ENTRYPOINT ["headroom"]
