{{- if .Values.prometheusRule.enabled }}
{{- $name := include "service.fullname" . }}
{{- $ours := printf `namespace="%s",job="%s-metrics"` .Release.Namespace $name }}
{{- $judged := print $ours (include "service.notExcluded" .) -}}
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

        # A pod that does not export `instance_ready` counts as ready. The second part needs
        # kube-state-metrics, and sees what a pod cannot: a sidecar, or a probe of your own.
        - alert: ServiceUnready
          expr: |
            count by (namespace, job) (up{ {{- $ours }}} == 1) and on () (
              absent(up{ {{- $ours }}} == 1 unless instance_ready{ {{- $ours }}} == 0)
              or kube_deployment_status_replicas_available{namespace="{{ .Release.Namespace }}",deployment="{{ $name }}"} == 0
            )
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: The pods of {{ $name }} are running, but none is ready, so it gets no traffic.
            description: The pods' events name the probe that fails. Search the log for "blocked" and "still starting".

        - alert: ServiceErrors
          expr: |
            {{- include "service.errorRatio" (list $ours "5m") | nindent 12 }}
            > {{ .Values.prometheusRule.maxErrorRatio }}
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
              rate(http_request_duration_seconds_bucket{ {{- $judged }}}[5m])
            )) > {{ .Values.prometheusRule.maxP99Seconds }}
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The p99 of {{ $name }} is {{ "{{ $value | humanizeDuration }}" }}.
            description: Group the histogram by route. If every route is slow, add replicas.
    {{- if .Values.slo }}

    # A burn rate of 1 spends exactly the 30 days' budget. The short window ends an alert soon after
    # its cause does.
    - name: {{ $name }}-objective
      rules:
        {{- $slo := include "service.objective" . | fromJson }}
        {{- range $window := list "5m" "30m" "1h" "6h" "3d" }}
        - record: service:error_budget:burn_rate{{ $window }}
          expr: |
            {{- include "service.errorRatio" (list $judged $window) | nindent 12 }}
            / {{ $slo.errors }}
        {{- $bucket := printf `http_request_duration_seconds_bucket{%s,le=~"%s"}` $judged $slo.bucket }}
        {{- $count := printf `http_request_duration_seconds_count{%s}` $judged }}
        # Pods that began under another slo.p99 have no such bucket, and are left out.
        - record: service:latency_budget:burn_rate{{ $window }}
          expr: |
            (1 - sum by (namespace, job)
              {{- include "service.increase" (list $bucket $window) | nindent 14 }}
            / sum by (namespace, job) (
              {{- include "service.increase" (list $count $window) | nindent 14 }}
              and ignoring (le, sample) last_over_time({{ $bucket }}[{{ $window }}])
            )) / 0.01
        {{- end }}
        {{- range $budget, $limit := dict "error" (print .Values.slo.maxErrors " of replies may fail") "latency" (print "1% of replies may take over " .Values.slo.p99) }}
        {{- $rate := printf "service:%s_budget:burn_rate%%s{%s}" $budget $ours }}

        - alert: {{ title $budget }}BudgetBurnsFast
          expr: |
            ({{ printf $rate "1h" }} > 14.4 and {{ printf $rate "5m" }} > 14.4)
            or ({{ printf $rate "6h" }} > 6 and {{ printf $rate "30m" }} > 6)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: {{ $name }} spends its {{ $budget }} budget {{ `{{ $value | printf "%.0f" }}` }} times too fast.
            description: {{ $limit }}. 2% of the 30 days' budget went in an hour, or 5% in six. The dashboard shows which route.

        - alert: {{ title $budget }}BudgetBurnsSlowly
          expr: {{ printf $rate "3d" }} > 1 and {{ printf $rate "6h" }} > 1
          for: 60m
          labels: {severity: warning}
          annotations:
            summary: {{ $name }} will miss its {{ $budget }} objective at this rate.
            description: {{ $limit }}. 10% of the 30 days' budget went in three days. It can wait for working hours.
        {{- end }}
    {{- end }}
{{- end }}
