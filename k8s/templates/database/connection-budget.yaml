{{- /* Makes no resource: it refuses values that could use up the database's connections. */}}
{{- $limit := int .Values.database.maxConnections }}
{{- $text := (.Values.env).DB_MAX_CONNECTIONS | default "" }}
{{- $each := atoi $text }}
{{- if and $limit (lt $each 1) }}
{{- fail (printf "env.DB_MAX_CONNECTIONS: %q is not a count; write it like \"20\"" $text) }}
{{- end }}

{{- $replicas := .Values.autoscaling.enabled | ternary .Values.autoscaling.maxReplicas .Values.replicaCount | int }}
{{- $surge := .Values.maxSurge }}
{{- if kindIs "string" $surge }}
{{- $surge = divf (mul $replicas (trimSuffix "%" $surge)) 100 | ceil }}
{{- end }}

{{- $others := include "service.otherConnections" . | int }}
{{- $needed := mul (add $replicas $surge) $each | add $others }}
{{- if and $limit (gt $needed $limit) }}
{{- $plus := empty $others | ternary "" (printf " + %d for workers and cronJobs" $others) }}
{{- fail (printf "(%d replicas + %d surge) x %d DB_MAX_CONNECTIONS%s = %d connections, but database.maxConnections is %d; lower one of the first %s, or raise the limit if the database allows it" $replicas (int $surge) $each $plus $needed $limit (empty $others | ternary "three" "four")) }}
{{- end }}
