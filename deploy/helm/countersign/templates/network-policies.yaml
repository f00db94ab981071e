{{- define "countersign.peer" -}}
- podSelector:
    matchLabels:
      {{- include "countersign.selector" . | nindent 6 }}
{{- end }}

{{- define "countersign.networkPolicy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "countersign.metadata" (append . (printf "-%s" (last .))) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "countersign.selector" . | nindent 6 }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $dns := "- ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]" }}
{{ include "countersign.networkPolicy" (list . "broker") }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 7744}]
      from:
        {{- range list "gateway" "cron" "policy" }}
        {{- include "countersign.peer" (list $ .) | nindent 8 }}
        {{- end }}
        {{- if (.Values.backup).enabled }}
        {{- include "countersign.peer" (list . "backup") | nindent 8 }}
        {{- end }}
        {{- range .Values.networkPolicy.clients }}
        - {{ toJson . }}
        {{- end }}
  egress:
    {{ $dns }}
    {{- range .Values.nats.urls }}
    - ports: [{port: {{ regexFind ":[0-9]+$" . | trimPrefix ":" | default 4222 }}}]
    {{- else }}
    - ports: [{port: 4222}]
      to:
        {{- include "countersign.peer" (list . "nats") | nindent 8 }}
    {{- end }}
    {{- if .Values.serviceAccountTokens.enabled }}
    # No selector can name the API server, and the rule sees its own port, not the Service's.
    - ports: [{port: 443}, {port: 6443}, {port: 8443}]
    {{- end }}
    {{- $urls := list }}
    {{- if (.Values.oidc).enabled }}{{ $urls = list .Values.oidc.issuer }}{{ end }}
    {{- range .Values.issuers }}{{ $urls = append $urls (.jwksUrl | default .issuer) }}{{ end }}
    {{- if $urls }}
    {{- $ports := list "443" }}
    {{- range $urls }}{{ $ports = append $ports (regexFind ":[0-9]+$" (urlParse .).host | trimPrefix ":") }}{{ end }}
    # Sign-on. No rule can name a host, and discovery may lead to another one.
    - ports:
        {{- range $ports | compact | uniq }}
        - {port: {{ atoi . }}}
        {{- end }}
      {{- with .Values.networkPolicy.signOnPeers }}
      to: {{ toJson . }}
      {{- end }}
    {{- end }}
    {{- range .Values.networkPolicy.brokerEgress }}
    - {{ toJson . }}
    {{- end }}
---
{{ include "countersign.networkPolicy" (list . "policy") }}
  policyTypes: [Ingress, Egress]
  egress:
    {{ $dns }}
    - ports: [{port: 7744}]
      to:
        {{- include "countersign.peer" (list . "broker") | nindent 8 }}
{{- if (.Values.backup).enabled }}
---
{{ include "countersign.networkPolicy" (list . "backup") }}
  policyTypes: [Ingress, Egress]
  egress:
    {{ $dns }}
    - ports: [{port: 7744}]
      to:
        {{- include "countersign.peer" (list . "broker") | nindent 8 }}
{{- end }}
{{- if not .Values.nats.urls }}
---
{{ include "countersign.networkPolicy" (list . "nats") }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 4222}]
      from:
        {{- include "countersign.peer" (list . "broker") | nindent 8 }}
        {{- include "countersign.peer" (list . "gateway") | nindent 8 }}
    - ports: [{port: 6222}]
      from:
        {{- include "countersign.peer" (list . "nats") | nindent 8 }}
  egress:
    {{ $dns }}
    - ports: [{port: 6222}]
      to:
        {{- include "countersign.peer" (list . "nats") | nindent 8 }}
{{- end }}
{{- if .Values.gateway.enabled }}
---
{{ include "countersign.networkPolicy" (list . "gateway") }}
  policyTypes: [Ingress]
  {{- with .Values.networkPolicy.clients }}
  ingress:
    - ports: [{port: 7745}]
      from: {{ toJson . }}
  {{- end }}
{{- end }}
{{- if .Values.cron.enabled }}
---
{{ include "countersign.networkPolicy" (list . "cron") }}
  policyTypes: [Ingress]
{{- end }}
{{- end }}
