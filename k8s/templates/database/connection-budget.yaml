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

{{- $needed := mul (add $replicas $surge) $each }}
{{- if and $limit (gt $needed $limit) }}
{{- fail (printf "(%d replicas + %d surge) x %d DB_MAX_CONNECTIONS = %d connections, but database.maxConnections is %d; lower one of the first three, or raise the limit if the database allows it" $replicas (int $surge) $each $needed $limit) }}
{{- end }}
