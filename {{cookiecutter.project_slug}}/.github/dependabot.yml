version: 2
updates:
  - package-ecosystem: uv
    directory: /
    schedule: {interval: weekly}
    groups:
      small-changes: {update-types: [minor, patch]}
    # headroom-runtime bounds these, so they move with it; see docs/packages.md.
    ignore:
{%- for name in {"flask": ["gevent", "gunicorn"], "fastapi": ["gunicorn", "uvicorn", "uvicorn-worker"]}[cookiecutter.framework]
    + ["prometheus-client", "supervisor"] + (["psycopg", "psycopg-binary", "sqlalchemy"] if cookiecutter.database == "postgres" else []) %}
      - dependency-name: {{ name }}
{%- endfor %}
  - package-ecosystem: github-actions
    directory: /
    schedule: {interval: monthly}
