name: CI

on:
  push:
  pull_request:
  schedule:
    - cron: "23 5 * * 1" # nothing is locked, so this meets new releases of the dependencies
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      KIND_CLUSTER: headroom # the built-in cluster needs cgroup v1, and the runner has v2
      THOROUGH: ${{ github.event_name == 'schedule' && '1' || '' }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          fetch-depth: 0 # the tests update a service from the last release
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - uses: helm/kind-action@v1
        with:
          cluster_name: ${{ env.KIND_CLUSTER }}
      - name: Add metrics-server, which the autoscaler needs
        run: |
          kubectl apply -f https://github.com/kubernetes-sigs/metrics-server/releases/download/v0.8.1/components.yaml
          # kind's kubelets sign their own certificates.
          kubectl -n kube-system patch deployment metrics-server --type=json \
            --patch='[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--kubelet-insecure-tls"}]'
          kubectl -n kube-system rollout status deployment metrics-server --timeout=3m
      - name: Run .ci/run as root, since some tests make network namespaces or change user
        run: sudo env "PATH=$PATH" "KUBECONFIG=$HOME/.kube/config" "KIND_CLUSTER=$KIND_CLUSTER" "THOROUGH=$THOROUGH" .ci/run
