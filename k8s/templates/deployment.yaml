{{- $settings := include "service.settings" . | fromJson }}
{{- if not (atoi $settings.PORT) }}
{{- fail (printf "env.PORT: %q is not a port; write it like \"8000\"" $settings.PORT) }}
{{- end }}

{{- /* Under an autoscaler the count is left out, or each upgrade would set it back. But Kubernetes
resets it to 1 when an upgrade removes it. So a release that has stated it repeats the live one. */}}
{{- $name := include "service.fullname" . }}
{{- $live := and .Values.autoscaling.enabled (lookup "apps/v1" "Deployment" .Release.Namespace $name) }}
{{- $keepsCount := and $live (or
  (dig "metadata" "annotations" "headroom/keeps-replicas" "" $live)
  (not (lookup "autoscaling/v2" "HorizontalPodAutoscaler" .Release.Namespace $name))) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "service.metadata" . | nindent 2 }}
  {{- if or .Values.database $keepsCount }}
  annotations:
    {{- if $keepsCount }}
    headroom/keeps-replicas: "true"
    {{- end }}
    {{- with .Values.database }}
    headroom/database-max-connections: {{ int .maxConnections | quote }} # for the drills
    headroom/database-other-connections: {{ include "service.otherConnections" $ | quote }}
    {{- end }}
  {{- end }}
spec:
  {{- if $keepsCount }}
  replicas: {{ max $live.spec.replicas .Values.autoscaling.minReplicas }}
  {{- else if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicaCount }}
  {{- end }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: {{ .Values.maxSurge }}
  selector:
    matchLabels:
      {{- include "service.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "service.selectorLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/secrets" (include "service.secretsChecksum" .)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "service.appPod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ include "service.gracePeriod" . }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.topologyKeys }}
      topologySpreadConstraints:
        {{- range . }}
        - topologyKey: {{ quote . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash] # pods that a rollout is replacing do not count
          labelSelector:
            matchLabels:
              {{- include "service.selectorLabels" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: app
          {{- include "service.container" . | nindent 10 }}
          {{- include "service.environment" . | nindent 10 }}
          ports:
            - name: http
              containerPort: {{ atoi $settings.PORT }}
            {{- with regexFind "[0-9]+$" $settings.METRICS_BIND }}
            - name: metrics
              containerPort: {{ atoi . }}
            {{- end }}
          {{- $scheme := dict "httpGet" (dict "scheme" (include "service.scheme" . | upper)) }}
          {{- range $name, $probe := pick .Values "startupProbe" "readinessProbe" "livenessProbe" }}
          {{ $name }}:
            {{- merge (deepCopy $probe) $scheme | toYaml | nindent 12 }}
          {{- end }}
        {{- include "service.yourContainers" (dict "root" . "containers" .Values.extraContainers) | trim | nindent 8 }}
