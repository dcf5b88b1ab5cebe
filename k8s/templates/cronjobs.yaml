{{- range $name, $own := .Values.cronJobs }}
{{- $task := dict "root" $ "name" $name "own" $own "component" "cron" }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "service.taskName" $task | quote }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "service.labels" $ | nindent 4 }}
    app.kubernetes.io/component: cron
spec:
  {{- pick $own "schedule" "timeZone" "suspend" | toYaml | nindent 2 }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: {{ dig "backoffLimit" 0 $own | int }} # a second run may not be safe
      {{- with $own.activeDeadlineSeconds }}
      activeDeadlineSeconds: {{ int . }}
      {{- end }}
      template:
        {{- include "service.taskPod" $task | nindent 8 }}
{{- end }}
