# Any Debian-based image with Python and pip will do.
ARG BASE_IMAGE=python:{{ cookiecutter.python_version }}-slim


# headroom-runtime comes from runtime/ or, after `make unvendor`, from git or its mirror. COPY
# fails on a folder that is missing, so this makes both.
FROM ${BASE_IMAGE} AS sources
COPY . /app
RUN mkdir -p /app/runtime /app/.mirror
# .dockerignore goes by names, and a key can have any.
RUN if grep -rlPz 'PRIVATE KEY-----(\\n|\s)+([\w+/]{40}|Proc-Type)' /app; then \
    echo "Those files hold private keys. Add them to .dockerignore, and mount them instead." >&2; exit 1; fi


FROM ${BASE_IMAGE} AS dependencies
# A dependency with no wheel needs a compiler: install it here, and it stays out of the image.
RUN pip install --no-cache-dir "uv==0.13.*"
ENV UV_PROJECT_ENVIRONMENT=/opt/venv UV_PYTHON_DOWNLOADS=never UV_NO_CACHE=1
WORKDIR /app
# The brackets make the lock file optional. One that is out of date stops the build.
COPY pyproject.toml uv.loc[k] ./
COPY --from=sources /app/runtime runtime
COPY --from=sources /app/.mirror .mirror
# prune_runtime.py deletes the runtime's development tools: here after `make unvendor`, or else below.
# hadolint ignore=DL3008,DL3009
RUN if grep -qsE 'git\+|\bgit *=' pyproject.toml uv.lock; then apt-get update && apt-get install -y --no-install-recommends git; fi \
 && if [ -f uv.lock ]; then export UV_LOCKED=1; fi \
 && GIT_CONFIG_GLOBAL=/app/.mirror/redirect uv sync --no-default-groups --no-install-project --compile-bytecode \
 && rm -f /opt/venv/bin/adopt \
 && find /opt/venv -path '*/headroom_runtime/*/prune_runtime.py' -exec python {} +


FROM dependencies AS project
COPY . .
# Apart from the dependencies, so that a change to the code is a small layer to push and pull.
RUN uv pip install --python /opt/venv --prefix /opt/project --no-deps --editable . \
 && rm -r .mirror \
 && find runtime -name prune_runtime.py -exec python {} + \
 && python -m compileall -q . \
 && chmod -R a+rX .


FROM ${BASE_IMAGE}
# Debian drops old versions, so a pinned one would soon break the build.
# hadolint ignore=DL3008
RUN apt-get update \
 && apt-get install -y --no-install-recommends nginx \
 && rm -rf /var/lib/apt/lists/* \
 # Python's images have no bytecode, so each process would compile the standard library again.
 && python -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=1)"
COPY --from=dependencies /opt/venv /opt/venv
COPY --from=project /opt/project /opt/venv
COPY --from=project /app /app
WORKDIR /app
ENV PATH=/opt/venv/bin:$PATH BIND_ADDRESS=0.0.0.0 METRICS_BIND=0.0.0.0:9464
USER 10001:10001
EXPOSE 8000 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-c", "\
import http.client as h, os, ssl; port = int(os.getenv('PORT') or 8000); \
c = h.HTTPSConnection('127.0.0.1', port, context=ssl._create_unverified_context()) \
if os.getenv('TLS_CERT_FILE') else h.HTTPConnection('127.0.0.1', port); \
c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
CMD ["serve"]
