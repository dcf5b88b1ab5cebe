{{- define "service.migrationSpec" -}}
backoffLimit: 1
activeDeadlineSeconds: {{ int .Values.migration.activeDeadlineSeconds }}
ttlSecondsAfterFinished: 86400 # a day in which to read the log
template:
  metadata:
    labels:
      {{- include "service.releaseLabels" . | nindent 6 }}
      app.kubernetes.io/component: migration
  spec:
    {{- include "service.pod" . | nindent 4 }}
    {{- /* The chart's own account does not exist yet when it is first installed. */}}
    {{- if not .Values.serviceAccount.create }}
    serviceAccountName: {{ include "service.accountName" . | quote }}
    {{- end }}
    restartPolicy: Never
    containers:
      - name: migrate
        command: [migrate]
        {{- include "service.container" . | nindent 8 }}
        {{- include "service.environment" . | nindent 8 }}
{{- end }}

{{- if .Values.migration.enabled }}
{{- $spec := include "service.migrationSpec" . -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job cannot be changed, so `kubectl apply` needs a new name for each new one. */}}
  name: {{ include "service.fullname" . | trunc 45 | trimSuffix "-" }}-migrate-{{ sha256sum $spec | trunc 8 }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "service.labels" . | nindent 4 }}
    app.kubernetes.io/component: migration
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- $spec | nindent 2 }}
{{- end }}
