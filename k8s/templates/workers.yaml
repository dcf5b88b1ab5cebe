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
  replicas: {{ dig "replicaCount" 1 $own | int }}
  minReadySeconds: 5 # it has no probe, so this is how a rollout notices one that crashes
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1} # so that no spare connections are needed
  selector:
    matchLabels:
      {{- include "service.taskLabels" $task | nindent 6 }}
  template:
    {{- include "service.taskPod" $task | nindent 4 }}
{{- end }}
