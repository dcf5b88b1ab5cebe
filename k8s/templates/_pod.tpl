{{/* What all the release's pods share. */}}
{{- define "service.pod" -}}
automountServiceAccountToken: {{ .Values.serviceAccount.automount }}
# Or a Service named "app" would set APP_PORT, and the like.
enableServiceLinks: false
securityContext:
  {{- /* containerd refuses a group with no user. */}}
  {{- $security := .Values.podSecurityContext | default dict }}
  {{- hasKey (merge (dict) $security (.Values.securityContext | default dict)) "runAsUser" | ternary $security (omit $security "runAsGroup") | toYaml | nindent 2 }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with get $.Values $key }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
volumes:
  {{- prepend .Values.volumes (dict "name" "tmp" "emptyDir" dict) | toYaml | nindent 2 }}
{{- end }}

{{/* For pods other than the server. The rest of `affinity` is about where the replicas go. */}}
{{- define "service.nodeAffinity" -}}
affinity:
  {{- pick (.Values.affinity | default dict) "nodeAffinity" | toYaml | nindent 2 }}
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

{{/* Your own containers, as a list. One with no securityContext gets the app's. */}}
{{- define "service.yourContainers" -}}
{{- range .containers }}
- {{ merge (deepCopy .) (hasKey . "securityContext" | ternary dict (pick $.root.Values "securityContext")) | toYaml | indent 2 | trim }}
{{- end }}
{{- end }}

{{/* What the pods that run the app's code share: the server, workers and Jobs. */}}
{{- define "service.appPod" -}}
{{ include "service.pod" . }}
serviceAccountName: {{ include "service.accountName" . | quote }}
{{- with .Values.initContainers }}
initContainers:
  {{- include "service.yourContainers" (dict "root" $ "containers" .) | trim | nindent 2 }}
{{- end }}
{{- end }}
