{{- if (.Values.grafanaDashboard).enabled }}
{{- $name := include "service.fullname" . }}
{{- $place := print .Release.Namespace "/" $name }}
{{- $slo := include "service.objective" . | fromJson }}
{{- $ours := dict "namespace" .Release.Namespace "job" (print $name "-metrics") "latency" $slo.bucket "max_errors" $slo.errors }}
{{- $dashboard := .Files.Get "dashboard.json" | fromJson }}
{{- $_ := set $dashboard "title" $place }}
{{- $_ := set $dashboard "uid" (sha256sum $place | trunc 16) }}
{{- range $panel := $dashboard.panels }}
{{- if hasSuffix "budget left" $panel.title }}
{{- range $panel.targets }}
{{- $_ := set . "expr" (replace `job="$job"` (print `job="$job"` (include "service.notExcluded" $)) .expr) }}
{{- end }}
{{- end }}
{{- end }}
{{- range $variable := $dashboard.templating.list }}
{{- with get $ours $variable.name }}
{{- $_ := mergeOverwrite $variable (dict "type" "constant" "query" . "hide" 2 "current" (dict "text" . "value" .)) }}
{{- $_ := unset (unset $variable "includeAll") "allValue" }}
{{- end }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ trunc 53 $name | trimSuffix "-" }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "service.labels" . | fromYaml) .Values.grafanaDashboard.labels | toYaml | nindent 4 }}
  annotations:
    {{- toYaml .Values.grafanaDashboard.annotations | nindent 4 }}
data:
  {{ .Release.Namespace }}-{{ $name }}.json: {{ toJson $dashboard | quote }}
{{- end }}
