{{/* How much some counters grew. Takes their selector and a window.

A series begins with its first request, and `increase` skips all that its first sample has counted.
So that sample is added. A series that was there within the hour before the window is not new. */}}
{{- define "service.increase" -}}
{{- $series := first . }}
{{- $window := last . -}}
(increase({{ $series }}[{{ $window }}]) or label_replace(
  min_over_time({{ $series }}[{{ $window }}])
  unless last_over_time({{ $series }}[1h] offset {{ $window }}),
  "sample", "first", "", ""))
{{- end }}

{{/* The share of requests that failed. Takes the release's labels and a window.

Replies that nginx makes are not in the histogram, and in an outage they are all there is.
A request whose client hung up (499) has neither failed nor succeeded. */}}
{{- define "service.errorRatio" -}}
{{- $requests := print `{__name__=~"http_request_duration_seconds_count|proxy_errors_total",` (first .) -}}
sum by (namespace, job) {{ include "service.increase" (list (print $requests `,status=~"5.."}`) (last .)) }}
/ sum by (namespace, job) {{ include "service.increase" (list (print $requests `,status!="499"}`) (last .)) }}
{{- end }}

{{/* Matchers that leave out slo.excludeRoutes. Grafana would expand a `$` or a `[[` in a route. */}}
{{- define "service.notExcluded" -}}
{{- range (.Values.slo).excludeRoutes -}}
,route!={{ quote . | replace "$" `\x24` | replace "[" `\x5b` }}
{{- end }}
{{- end }}
