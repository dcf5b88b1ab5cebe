{{- define "service.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* At most 55 characters, which leaves room for "-metrics". */}}
{{- define "service.fullname" -}}
{{- $name := include "service.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (print .Release.Name "-" $name) }}
{{- .Values.fullnameOverride | default $joined | trunc 55 | trimSuffix "-" }}
{{- end }}

{{- define "service.accountName" -}}
{{- $fallback := .Values.serviceAccount.create | ternary (include "service.fullname" .) "default" }}
{{- .Values.serviceAccount.name | default $fallback }}
{{- end }}

{{- define "service.releaseLabels" -}}
app.kubernetes.io/name: {{ include "service.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The pods that serve. The component keeps the release's other pods out of the Service. */}}
{{- define "service.selectorLabels" -}}
{{ include "service.releaseLabels" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "service.labels" -}}
{{ include "service.releaseLabels" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ print .Chart.Name "-" .Chart.Version | replace "+" "_" | trunc 63 | trimAll "-._" | quote }}
{{- end }}

{{/* The name, namespace and labels of most resources. */}}
{{- define "service.metadata" -}}
name: {{ include "service.fullname" . | quote }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "service.labels" . | nindent 2 }}
{{- end }}
