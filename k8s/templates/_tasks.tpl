{{/* For pods other than the server. Each takes the chart as `root` and the task's values as `own`. */}}

{{/* The values that a worker or a CronJob sees, as JSON. */}}
{{- define "service.taskValues" -}}
{{- $values := deepCopy .root.Values }}
{{- $env := $values.env | default dict }}
{{- if $values.database }}
{{- $env = merge (include "service.taskConnections" $env | fromJson) $env }}
{{- end }}
{{- $_ := set $values "env" (merge (dict) (.own.env | default dict) $env) }}
{{- $_ := set $values "resources" (.own.resources | default $values.resources) }}
{{- toJson $values }}
{{- end }}

{{/* A CronJob's name may have 52 characters. */}}
{{- define "service.taskName" -}}
{{- include "service.fullname" .root | trunc (sub 51 (len .name) | int) | trimSuffix "-" }}-{{ .name }}
{{- end }}

{{/* The component keeps these pods out of the Service, the disruption budget and the drills. */}}
{{- define "service.taskLabels" -}}
{{ include "service.releaseLabels" .root }}
app.kubernetes.io/component: {{ .component }}
{{- with .name }}
headroom/task: {{ quote . }}
{{- end }}
{{- end }}

{{- define "service.taskMetadata" -}}
labels:
  {{- merge (include "service.taskLabels" . | fromYaml) (.own.podLabels | default dict) .root.Values.podLabels | toYaml | nindent 2 }}
annotations:
  {{- merge (dict) (.annotations | default dict) (.own.podAnnotations | default dict) .root.Values.podAnnotations | toYaml | nindent 2 }}
{{- end }}

{{- define "service.taskPod" -}}
{{- $view := dict "Values" (include "service.taskValues" . | fromJson) "Chart" .root.Chart "Release" .root.Release -}}
metadata:
  {{- include "service.taskMetadata" . | nindent 2 }}
spec:
  {{- include "service.appPod" .root | nindent 2 }}
  {{- include "service.nodeAffinity" .root | nindent 2 }}
  terminationGracePeriodSeconds: {{ include "service.gracePeriod" $view }}
  restartPolicy: {{ eq .component "worker" | ternary "Always" "Never" }}
  containers:
    - name: app
      command:
        {{- range .own.command }}
        - {{ replace "$" "$$" . | toJson }}
        {{- end }}
      {{- include "service.container" $view | nindent 6 }}
      {{- include "service.environment" $view | nindent 6 }}
    {{- if eq .component "worker" }}
      # Or it would be ready at once, and a deploy could succeed just before it crashes.
      startupProbe:
        exec: {command: ["true"]}
        initialDelaySeconds: {{ dig "startupSeconds" 15 .own | int }}
        periodSeconds: 2
        timeoutSeconds: 10
        failureThreshold: 60
    {{- /* Beside a Job, a container that never ends would keep it from completing. */}}
    {{- include "service.yourContainers" (dict "root" .root "containers" .root.Values.extraContainers) | trim | nindent 4 }}
    {{- end }}
{{- end }}
