{% set postgres = cookiecutter.database == "postgres" -%}
# Each check is a make target, so a failure can be repeated on your machine.
name: CI

on:
  push:
    branches: [main, master]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7 # later releases have no major tag
        with:
          python-version: "{{ cookiecutter.python_version }}"
      - run: sudo apt-get update && sudo apt-get install -y nginx{{ " postgresql" if postgres }}
      - run: make lint
      - run: make test
{%- if cookiecutter.kubernetes %}
      - run: make manifests # checks k8s/values.yaml against its schema
{%- endif %}

  image:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: make image

  # A job of its own, so that nothing else takes the runner's CPUs. INCONCLUSIVE fails it too.
  # See "In CI" in docs/capacity.md.
  capacity:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: "{{ cookiecutter.python_version }}"
      - run: sudo apt-get update && sudo apt-get install -y nginx{{ " postgresql" if postgres }}
      - run: make capacity ARGS="--markdown '$GITHUB_STEP_SUMMARY' --html capacity.html --json capacity.json"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: capacity
          path: |
            capacity.html
            capacity.json
            capacity.log
          retention-days: 30

  # Fails if the pull request makes a route cost more. See docs/compare.md.
  compare:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          fetch-depth: 2 # the merge, and its first parent, which is the base
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: "{{ cookiecutter.python_version }}"
      - run: sudo apt-get update && sudo apt-get install -y nginx{{ " postgresql" if postgres }}
      - run: make compare BASE=HEAD^1 ARGS="--markdown '$GITHUB_STEP_SUMMARY'"
