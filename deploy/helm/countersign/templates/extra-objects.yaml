{{- range .Values.extraObjects }}
---
{{- if kindIs "string" . }}
{{ tpl . $ }}
{{- else }}
{{- /* A map may hold another tool's templates, as a PrometheusRule or an ExternalSecret does. */}}
{{- range $key, $value := . }}
{{ toJson $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}
