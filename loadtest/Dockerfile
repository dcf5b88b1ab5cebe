# The load tool, for `--in-cluster`. The locustfile is sent at each run, so build this again only
# when the tool or its packages change.
ARG BASE_IMAGE=python:3.13-slim
FROM ${BASE_IMAGE} AS build
RUN pip install --no-cache-dir "uv==0.13.*"
ENV UV_PROJECT_ENVIRONMENT=/opt/venv UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /app
COPY . .
# git is for after `make unvendor`. Debian drops old versions, so a pinned one would break the build.
# hadolint ignore=DL3008,DL3009
RUN if grep -q 'git+' pyproject.toml; then apt-get update && apt-get install -y --no-install-recommends git; fi \
 && GIT_CONFIG_GLOBAL=/app/.mirror/redirect uv sync --no-default-groups --no-editable

# A new stage, so that the mirror of the packages' repository stays behind.
FROM ${BASE_IMAGE}
COPY --from=build /opt/venv /opt/venv
WORKDIR /app
ENV PATH=/opt/venv/bin:$PATH HOME=/tmp
USER 10001:10001
ENTRYPOINT ["headroom"]
