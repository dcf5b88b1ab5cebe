{{- if .Values.serviceMonitor.enabled }}
{{- if not (regexMatch "[0-9]$" (include "service.settings" . | fromJson).METRICS_BIND) }}
{{- fail "serviceMonitor: env.METRICS_BIND is off, so there is nothing to scrape; remove that" }}
{{- end -}}
# A Service of its own, as the main one may be public.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "service.fullname" . }}-metrics
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "service.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true # or the requests that a pod serves as it drains are never scraped
  selector:
    {{- include "service.selectorLabels" . | nindent 4 }}
  ports:
    - name: metrics
      port: 9464
      targetPort: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "service.fullname" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "service.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "service.releaseLabels" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
