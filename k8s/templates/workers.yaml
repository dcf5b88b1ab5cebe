{{- range $name, $own := .Values.workers }}
{{- $checksum := dict "checksum/secrets" (include "service.secretsChecksum" $) }}
{{- $task := dict "root" $ "name" $name "own" $own "component" "worker" "annotations" $checksum }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "service.taskName" $task | quote }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "service.labels" $ | nindent 4 }}
    app.kubernetes.io/component: worker
spec:
  {{- $replicas := dig "replicaCount" 1 $own | int }}
  replicas: {{ $replicas }}
  strategy:
    {{- if le $replicas 1 }}
    type: Recreate # a rolling update starts the new pod while the old one is still finishing
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1} # so that no spare connections are needed
    {{- end }}
  selector:
    matchLabels:
      {{- include "service.taskLabels" $task | nindent 6 }}
  template:
    {{- include "service.taskPod" $task | nindent 4 }}
{{- end }}
