{{- with .Values.tls.issuerRef }}
{{- if $.Values.tls.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "countersign.metadata" (list $ "broker" "") | nindent 2 }}
spec:
  secretName: {{ include "countersign.tlsSecret" $ | quote }}
  issuerRef: {{ toJson . }}
  dnsNames: {{ concat (list (include "countersign.host" $) "localhost") ($.Values.tls.extraDnsNames | default list) | toJson }}
  usages: [digital signature, key encipherment, server auth]
{{- end }}
{{- if and $.Values.nats.tls.enabled (not $.Values.nats.urls) }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "countersign.metadata" (list $ "nats" "-nats") | nindent 2 }}
spec:
  secretName: {{ include "countersign.natsTlsSecret" $ | quote }}
  issuerRef: {{ toJson . }}
  dnsNames: {{ include "countersign.natsHosts" $ | splitList " " | toJson }}
  # The servers are each other's clients.
  usages: [digital signature, key encipherment, server auth, client auth]
{{- end }}
{{- end }}
