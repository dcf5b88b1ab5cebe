{% set postgres = cookiecutter.database == "postgres" -%}
# The guide is docs/deployment.md. A new key must be added to values.schema.json too.

# Ignored while autoscaling is on. `make find ARGS="--target RATE"` says how many you need.
replicaCount: 2
# Extra pods during a rollout: a count or a percentage. No old pod goes before a new one is ready.
maxSurge: 25%

image: # `make deploy` sets the first two
  repository: "{{ cookiecutter.project_slug }}"
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []
nameOverride: ""
fullnameOverride: ""

# The settings of docs/settings.md, and the app's own. Quote each value, or YAML may change it.
env:
  # The pod's grace period follows from these two.
  DRAIN_DELAY: "5s" # above the time that your load balancer takes to drop a pod
  GRACEFUL_TIMEOUT: "30s"
{%- if postgres %}
  DB_MAX_CONNECTIONS: "20" # for each pod
{%- endif %}
extraEnv: [] # entries as Kubernetes writes them, for valueFrom
# Secrets in the namespace whose keys become settings too; `env` beats them.
{%- if postgres %}
# One must hold DATABASE_URL; see docs/deployment-database.md.
existingSecrets: ["{{ cookiecutter.project_slug }}"]

database:
  # What the server allows this service. PostgreSQL's default is 100, less 3 for superusers.
  # Values that could need more are refused; 0 turns that off.
  maxConnections: 97

migration: # runs `migrate` before each install and upgrade
  enabled: true
  activeDeadlineSeconds: 540 # below the timeout of `make deploy`
  podAnnotations: {} # over the general ones, such as to turn a mesh's sidecar off
  podLabels: {}
{%- else %}
existingSecrets: []
{%- endif %}

# The objective, for the alerts and the dashboard. A test keeps it equal to loadtest/capacity.toml.
slo:
  p99: "250ms"
  maxErrors: "0.1%"
  excludeRoutes: [] # each as in the metrics' `route` label, such as "/reports"

# Other processes, with the server's image and settings; see docs/jobs.md.
workers: {} # {mail: {command: [job, "{{ cookiecutter.__package }}.jobs:send_mail"], replicaCount: 1}}
cronJobs: {} # {tidy: {command: [job, "{{ cookiecutter.__package }}.jobs:tidy"], schedule: "0 3 * * *"}}

# A pod has 2N+1 workers. N is the CPU limit, else the request, rounded up.
# The memory is for 3 workers of the example app. Each further CPU needs {{ 192 if postgres else 128 }}Mi more in both.
resources:
  requests:
    cpu: 500m
    memory: {{ 384 if postgres else 256 }}Mi
  limits:
    memory: {{ 768 if postgres else 512 }}Mi

autoscaling: # needs metrics-server
  enabled: false
  minReplicas: 2
  maxReplicas: {{ "3 # more need a higher database.maxConnections" if postgres else 10 }}
  targetCPUUtilizationPercentage: 70 # of the request
  metrics: [] # further ones, as Kubernetes writes them
  behavior:
    scaleUp: # at once, and at most doubling
      stabilizationWindowSeconds: 0
      policies: [{type: Percent, value: 100, periodSeconds: 30}]
    scaleDown: # slowly, as a lull may be short
      stabilizationWindowSeconds: 300
      policies: [{type: Percent, value: 25, periodSeconds: 60}]

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

service:
  type: ClusterIP
  port: 80
  annotations: {}

# With either of the next two, put the controller's network in env.TRUSTED_PROXIES.
ingress: # needs an Ingress controller
  enabled: false
  className: ""
  annotations: {}
  hosts:
    - host: "{{ cookiecutter.project_slug }}.example.com"
      paths: [{path: /, pathType: Prefix}]
  tls: [] # [{secretName: ..., hosts: [...]}]

httpRoute: # needs the Gateway API, and a Gateway
  enabled: false
  annotations: {}
  parentRefs: [{name: gateway}]
  hostnames: ["{{ cookiecutter.project_slug }}.example.com"]
  rules:
    - matches: [{path: {type: PathPrefix, value: /}}]

networkPolicy: # limits what comes in; needs a network plugin that enforces it
  enabled: false
  from: [{podSelector: {}}] # this namespace; add your controller's
  metricsFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}

serviceMonitor: # needs the Prometheus Operator
  enabled: false
  labels: {} # those that your Prometheus selects by
  interval: 30s

prometheusRule: # alerts on what serviceMonitor collects
  enabled: false
  labels: {}
  maxErrorRatio: 0.01
  maxP99Seconds: 1

grafanaDashboard: # dashboard.json, as a ConfigMap for Grafana's sidecar
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}

# Starting may take two minutes.
startupProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 60
readinessProbe:
  httpGet: {path: /readyz, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 3
# Patient: gunicorn replaces a stuck worker after 60s, and restarting a busy pod adds to an overload.
livenessProbe:
  httpGet: {path: /healthz, port: http}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 9

serviceAccount:
  create: true
  automount: false
  annotations: {}
  name: ""

# These two meet the "restricted" Pod Security Standard. Any user id works.
# On OpenShift, which chooses one itself, set runAsUser to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# Node labels to spread the pods over, where there is room.
topologyKeys: [topology.kubernetes.io/zone, kubernetes.io/hostname]
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
podLabels: {}
volumes: []
volumeMounts: []
priorityClassName: ""
initContainers: [] # in every pod that runs the app's code
extraContainers: [] # beside the server and each worker
extraObjects: [] # further resources; one that is given as a string is a Helm template
