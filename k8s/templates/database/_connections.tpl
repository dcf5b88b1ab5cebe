{{/* A worker or a CronJob is one process, so few do. It takes the server's `env`. */}}
{{- define "service.taskConnections" -}}
{{- dict "DB_MAX_CONNECTIONS" (atoi (.DB_MAX_CONNECTIONS | default "5") | min 5 | toString) | toJson }}
{{- end }}

{{/* What all the workers and CronJobs may open at once. */}}
{{- define "service.otherConnections" -}}
{{- $sum := 0 }}
{{- range $kind := list "workers" "cronJobs" }}
{{- range $name, $own := get $.Values $kind | default dict }}
{{- $text := (include "service.taskValues" (dict "root" $ "own" $own) | fromJson).env.DB_MAX_CONNECTIONS }}
{{- if lt (atoi $text) 1 }}
{{- fail (printf "%s.%s.env.DB_MAX_CONNECTIONS: %q is not a count; write it like \"5\"" $kind $name $text) }}
{{- end }}
{{- $sum = mul (dig "replicaCount" 1 $own) (atoi $text) | add $sum }}
{{- end }}
{{- end }}
{{- $sum }}
{{- end }}
