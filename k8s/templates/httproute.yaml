{{- if .Values.httpRoute.enabled }}
{{- $backend := dict "name" (include "service.fullname" .) "port" .Values.service.port -}}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "service.metadata" . | nindent 2 }}
  annotations:
    {{- toYaml .Values.httpRoute.annotations | nindent 4 }}
spec:
  {{- pick .Values.httpRoute "parentRefs" "hostnames" | toYaml | nindent 2 }}
  rules:
    {{- range .Values.httpRoute.rules }}
    - {{ merge (dict "backendRefs" (list $backend)) . | toYaml | indent 6 | trim }}
    {{- end }}
{{- end }}
