{{- define "service.migrationSpec" -}}
backoffLimit: 1
activeDeadlineSeconds: {{ int .Values.migration.activeDeadlineSeconds }}
ttlSecondsAfterFinished: 86400 # a day in which to read the log
template:
  metadata:
    {{- include "service.taskMetadata" (dict "root" . "own" .Values.migration "component" "migration") | nindent 4 }}
  spec:
    {{- include "service.appPod" . | nindent 4 }}
    {{- include "service.nodeAffinity" . | nindent 4 }}
    restartPolicy: Never
    containers:
      - name: migrate
        command: [migrate]
        {{- include "service.container" . | nindent 8 }}
        {{- include "service.environment" . | nindent 8 }}
{{- end }}

{{- if .Values.migration.enabled }}
{{- $spec := include "service.migrationSpec" . }}
{{- /* Hooks run before the chart's own account is made, so the first has a stand-in of that name.
With no cluster, as in `helm template`, even the list of all accounts is nothing. */}}
{{- if .Values.serviceAccount.create }}
{{- $account := include "service.accountName" . }}
{{- if and (lookup "v1" "ServiceAccount" .Release.Namespace "") (not (lookup "v1" "ServiceAccount" .Release.Namespace $account)) }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
{{ include "service.account" (dict "root" . "annotations" $hook) }}
---
{{- end }}
{{- end }}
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
    # Argo CD reads these in place of Helm's: after the account, and before all else.
    argocd.argoproj.io/hook: Sync
    argocd.argoproj.io/sync-wave: "-1"
spec:
  {{- $spec | nindent 2 }}
{{- end }}
