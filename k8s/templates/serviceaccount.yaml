{{- define "service.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "service.accountName" .root | quote }}
  namespace: {{ quote .root.Release.Namespace }}
  labels:
    {{- include "service.labels" .root | nindent 4 }}
    app.kubernetes.io/component: account
  annotations:
    {{- merge (dict) .root.Values.serviceAccount.annotations .annotations | toYaml | nindent 4 }}
automountServiceAccountToken: {{ .root.Values.serviceAccount.automount }}
{{- end }}

{{- if .Values.serviceAccount.create }}
{{- /* Argo CD must make it before the Job that prepares the database. */}}
{{- $early := empty .Values.database | ternary dict (dict "argocd.argoproj.io/sync-wave" "-2") }}
{{- include "service.account" (dict "root" . "annotations" $early) }}
{{- end }}
