{{- if .Values.gateway.enabled }}
{{- include "countersign.requireToken" (list . "gateway" "gateway.enabled") }}
{{- $gateway := list . "gateway" }}
{{- $settings := tpl (.Files.Get "config/gateway.toml") . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "countersign.metadata" (list . "gateway" "-gateway") | nindent 2 }}
data:
  gateway.toml: {{ toYaml $settings | indent 2 | trim }}
---
{{ include "countersign.service" (list . "gateway" "-gateway" .Values.gateway.service (dict "name" "http" "port" 7745 "targetPort" "http")) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "countersign.metadata" (list . "gateway" "-gateway") | nindent 2 }}
spec:
  replicas: {{ .Values.gateway.replicas }}
  selector:
    matchLabels:
      {{- include "countersign.selector" $gateway | nindent 6 }}
  template:
    metadata:
      {{- include "countersign.podMetadata" (list . "gateway" .Values.gateway (dict "checksum/settings" (sha256sum $settings))) | nindent 6 }}
    spec:
      {{- include "countersign.pod" (list . .Values.gateway) | nindent 6 }}
      {{- include "countersign.spread" $gateway | nindent 6 }}
      containers:
        - name: gateway
          {{- include "countersign.container" (list . .Values.image) | nindent 10 }}
          command: [countersign, gateway, --json, --config, /etc/countersign/gateway.toml]
          env:
            {{- include "countersign.callerEnv" (list .) | nindent 12 }}
            {{- include "countersign.items" (list 12 .Values.gateway.env .Values.gateway.extraEnv) }}
          {{- with .Values.gateway.secretName }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: http, containerPort: 7745}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: {{ div .Values.broker.startupSeconds 5 }}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.gateway.resources }}
          volumeMounts:
            - {name: settings, mountPath: /etc/countersign, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/countersign, readOnly: true}
            {{- include "countersign.items" (list 12 .Values.gateway.extraVolumeMounts) }}
      volumes:
        - name: settings
          configMap: {name: {{ include "countersign.name" . }}-gateway}
        - name: secrets
          projected:
            defaultMode: 288 # 0440
            sources:
              {{- include "countersign.callerSecrets" (list . "gatewayToken") | nindent 14 }}
              {{- include "countersign.natsSecrets" (list . "natsWorker") | nindent 14 }}
        {{- include "countersign.items" (list 8 .Values.gateway.extraVolumes) }}
---
{{ include "countersign.disruptionBudget" $gateway }}
{{- end }}
