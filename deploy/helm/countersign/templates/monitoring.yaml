{{- $labels := .Values.monitoring.labels }}
{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "countersign.metadata" (list . "broker" "" $labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "countersign.selector" (list . "broker-pods") | nindent 6 }}
  endpoints:
    - port: api
      path: /metrics
      # The alerts look for this job.
      relabelings:
        - {action: replace, targetLabel: job, replacement: countersign}
      {{- if .Values.tls.enabled }}
      scheme: https
      tlsConfig:
        serverName: {{ include "countersign.host" . }}
        ca:
          secret: {name: {{ include "countersign.tlsSecret" . | quote }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "countersign.metadata" (list . "broker" "" $labels) | nindent 2 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | replace `job="countersign"` (printf `job="countersign", namespace=%q` .Release.Namespace) | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "countersign.metadata" (list . "broker" "-dashboard" $labels (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  countersign.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
