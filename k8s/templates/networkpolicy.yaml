{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "service.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "service.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule whose `from` is empty would let everyone in. */}}
  ingress:
    - ports: [{port: http}]
      from:
        - podSelector: # `helm test`
            matchLabels:
              {{- include "service.releaseLabels" . | nindent 14 }}
        {{- with .Values.networkPolicy.from }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- with .Values.networkPolicy.metricsFrom }}
    - ports: [{port: metrics}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
