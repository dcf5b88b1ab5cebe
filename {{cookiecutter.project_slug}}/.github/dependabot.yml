version: 2
updates:
  - package-ecosystem: uv
    directory: /
    schedule: {interval: weekly}
    groups:
      small-changes: {update-types: [minor, patch]}
    # runtime/ builds on their insides, so they move with the template; see docs/updating.md.
    ignore:
{%- for name in {"flask": ["gevent", "gunicorn"], "fastapi": ["gunicorn", "uvicorn", "uvicorn-worker"]}[cookiecutter.framework]
    + ["prometheus-client", "supervisor"] + (["psycopg", "psycopg-binary", "sqlalchemy"] if cookiecutter.database == "postgres" else []) %}
      - dependency-name: {{ name }}
{%- endfor %}
  - package-ecosystem: github-actions
    directory: /
    schedule: {interval: monthly}
