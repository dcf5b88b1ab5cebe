{{/* `env`, over what the chart relies on, as JSON. So no Secret can change those behind its back. */}}
{{- define "service.settings" -}}
{{- $settings := dict "BIND_ADDRESS" "0.0.0.0" "PORT" "8000" "METRICS_BIND" "0.0.0.0:9464" "DRAIN_DELAY" "5s" "GRACEFUL_TIMEOUT" "30s" }}
{{- with ((.Values.resources).limits).cpu | default ((.Values.resources).requests).cpu }}
{{- $_ := set $settings "APP_CPUS" (toString .) }}
{{- end }}
{{- if has (.Values.env).BIND_ADDRESS (list "::" "[::]") }}
{{- $_ := set $settings "METRICS_BIND" "[::]:9464" }}
{{- end }}
{{- with (.Values.slo).p99 }}
{{- $_ := set $settings "SLO_LATENCY" . }}
{{- end }}
{{- range $name, $value := .Values.env }}
{{- if $value }}{{ $_ := set $settings $name $value }}{{ end }}
{{- end }}
{{- toJson $settings }}
{{- end }}

{{/* In the pod and not a ConfigMap: a change restarts the pods, and old pods keep their values. */}}
{{- define "service.environment" -}}
{{- $settings := include "service.settings" . | fromJson -}}
env:
  {{- range $name, $value := $settings }}
  - name: {{ quote $name }}
    {{- /* Kubernetes would expand $(NAME), and turn $$ into $. */}}
    value: {{ replace "$" "$$" $value | quote }}
  {{- end }}
  {{- range .Values.extraEnv }}
  {{- if hasKey $settings .name }}
  {{- fail (printf "extraEnv: %s is set by env or by the chart already; give it in env alone" .name) }}
  {{- end }}
  - {{ toYaml . | indent 4 | trim }}
  {{- end }}
{{- with .Values.existingSecrets }}
envFrom:
  {{- range . }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
{{- end }}
{{- end }}

{{/* Changes when a Secret does. Salted with its uid, so that it is no help in guessing a password. */}}
{{- define "service.secretsChecksum" -}}
{{- $contents := list }}
{{- range .Values.existingSecrets }}
{{- $secret := lookup "v1" "Secret" $.Release.Namespace . }}
{{- /* With no cluster, as in `helm template`, even the list of all Secrets is nothing. */}}
{{- if and (not $secret) (lookup "v1" "Secret" $.Release.Namespace "") }}
{{- fail (printf "existingSecrets: namespace %q has no Secret %q; create it first (see docs/deployment.md)" $.Release.Namespace .) }}
{{- end }}
{{- $contents = append $contents (list ($secret.metadata).uid $secret.data) }}
{{- end }}
{{- toJson $contents | sha256sum }}
{{- end }}

{{/* `serve` stops within DRAIN_DELAY + GRACEFUL_TIMEOUT + 5s. The other 5s are for a slow node. */}}
{{- define "service.gracePeriod" -}}
{{- $seconds := 10 }}
{{- range $name, $text := pick (include "service.settings" . | fromJson) "DRAIN_DELAY" "GRACEFUL_TIMEOUT" }}
{{- $seconds = addf $seconds (include "service.seconds" (list (print "env." $name) $text)) }}
{{- end }}
{{- ceil $seconds | int }}
{{- end }}

{{/* Takes a value's name and its text. */}}
{{- define "service.seconds" -}}
{{- $duration := last . | lower | nospace }}
{{- if not (regexMatch "^[0-9]*[.]?[0-9]+(ms|s|m|h)?$" $duration) }}
{{- fail (printf "%s: %q is not a duration; write it like 30s or 500ms" (first .) (last .)) }}
{{- end }}
{{- $unit := get (dict "" 1 "ms" 0.001 "s" 1 "m" 60 "h" 3600) (regexFind "[a-z]+" $duration) }}
{{- mulf (regexFind "[0-9.]+" $duration) $unit }}
{{- end }}

{{/* The objective as Prometheus needs it. Its versions differ on whether `le` is "1" or "1.0". */}}
{{- define "service.objective" -}}
{{- $slo := .Values.slo | required "slo: it is missing; write it like {p99: 250ms, maxErrors: 0.1%}" }}
{{- $seconds := include "service.seconds" (list "slo.p99" $slo.p99) }}
{{- $errors := divf (regexFind "[0-9.]+" $slo.maxErrors) 100 }}
{{- dict "bucket" (contains "." $seconds | ternary $seconds (print $seconds "(.0)?")) "errors" (toString $errors) | toJson }}
{{- end }}

{{- define "service.scheme" -}}
{{- empty (.Values.env).TLS_CERT_FILE | ternary "http" "https" }}
{{- end }}
