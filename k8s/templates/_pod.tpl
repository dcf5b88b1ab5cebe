{{/* What all the release's pods share. */}}
{{- define "service.pod" -}}
automountServiceAccountToken: {{ .Values.serviceAccount.automount }}
# Or a Service named "app" would set APP_PORT, and the like.
enableServiceLinks: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with get $.Values $key }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
volumes:
  {{- prepend .Values.volumes (dict "name" "tmp" "emptyDir" dict) | toYaml | nindent 2 }}
{{- end }}

{{/* What all their containers share. */}}
{{- define "service.container" -}}
image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
resources:
  {{- toYaml (.Values.resources | default dict) | nindent 2 }}
volumeMounts:
  {{- prepend .Values.volumeMounts (dict "name" "tmp" "mountPath" "/tmp") | toYaml | nindent 2 }}
{{- end }}
