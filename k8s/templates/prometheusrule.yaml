{{- if .Values.prometheusRule.enabled }}
{{- $name := include "service.fullname" . }}
{{- $ours := printf `namespace="%s",job="%s-metrics"` .Release.Namespace $name -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ quote $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "service.labels" . | fromYaml) .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: {{ quote $name }}
      rules:
        - alert: ServiceDown
          expr: absent(up{ {{- $ours }}} == 1)
          for: 2m
          labels: {severity: critical, namespace: {{ quote .Release.Namespace }}, job: {{ $name }}-metrics}
          annotations:
            summary: No pod of {{ $name }} answers Prometheus.
            description: Look at the pods' events, and at the last log lines of one that exited.

        # Replies that nginx makes are not in the histogram, and in an outage they are all there is.
        - alert: ServiceErrors
          expr: |
            sum by (namespace, job) (
              rate(http_request_duration_seconds_count{ {{- $ours }},status=~"5.."}[5m])
              or rate(proxy_errors_total{ {{- $ours }},status=~"5.."}[5m])
            ) / sum by (namespace, job) (
              rate(http_request_duration_seconds_count{ {{- $ours }}}[5m])
              or rate(proxy_errors_total{ {{- $ours }}}[5m])
            ) > {{ .Values.prometheusRule.maxErrorRatio }}
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: {{ $name }} fails {{ "{{ $value | humanizePercentage }}" }} of its requests.
            description: If a deploy came just before, roll it back. The log has each request's id.

        - alert: ServiceOverloaded
          expr: sum by (namespace, job) (
            rate(proxy_errors_total{ {{- $ours }},status="503"}[2m])
            or rate(http_requests_refused_total{ {{- $ours }}}[2m])) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: {{ $name }} keeps refusing requests.
            description: The log line "shedding started" gives the reason and the busiest route. Add replicas, or find what got slow.

        - alert: ServiceSlow
          expr: |
            histogram_quantile(0.99, sum by (namespace, job, le) (
              rate(http_request_duration_seconds_bucket{ {{- $ours }}}[5m])
            )) > {{ .Values.prometheusRule.maxP99Seconds }}
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The p99 of {{ $name }} is {{ "{{ $value | humanizeDuration }}" }}.
            description: Group the histogram by route. If every route is slow, add replicas.
{{- end }}
