{{- if .Values.autoscaling.enabled }}
{{- $hpa := .Values.autoscaling }}
{{- if gt (int $hpa.minReplicas) (int $hpa.maxReplicas) }}
{{- fail (printf "autoscaling: minReplicas (%v) is above maxReplicas (%v); raise maxReplicas" $hpa.minReplicas $hpa.maxReplicas) }}
{{- end }}
{{- if not ((.Values.resources).requests).cpu }}
{{- fail "autoscaling: its target is a share of resources.requests.cpu; set that" }}
{{- end -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "service.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "service.fullname" . | quote }}
  minReplicas: {{ $hpa.minReplicas }}
  maxReplicas: {{ $hpa.maxReplicas }}
  metrics:
    {{- /* A sidecar's request would dilute the share, and one with none would stop all scaling. */}}
    {{- if or .Values.extraContainers .Values.initContainers }}
    - type: ContainerResource
      containerResource:
        container: app
    {{- else }}
    - type: Resource
      resource:
    {{- end }}
        name: cpu
        target:
          type: Utilization
          averageUtilization: {{ $hpa.targetCPUUtilizationPercentage }}
    {{- with $hpa.metrics }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  behavior:
    {{- toYaml $hpa.behavior | nindent 4 }}
{{- end }}
