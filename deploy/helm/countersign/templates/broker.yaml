{{- $name := include "countersign.name" . }}
{{- $broker := list . "broker" }}
{{- $settings := tpl (.Files.Get "config/countersign.toml") . }}
{{- $scheme := ternary "HTTPS" "HTTP" .Values.tls.enabled -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "countersign.metadata" (list . "broker" "") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "countersign.metadata" (list . "broker" "-broker") | nindent 2 }}
data:
  countersign.toml: {{ toYaml $settings | indent 2 | trim }}
---
{{- $port := dict "name" "api" "port" 7744 "targetPort" "api" "appProtocol" (ternary "https" "kubernetes.io/h2c" .Values.tls.enabled) }}
{{ include "countersign.service" (list . "broker" "" .Values.service $port) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "countersign.metadata" (list . "broker-pods" "-broker") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "countersign.selector" $broker | nindent 4 }}
  ports:
    - {name: api, port: 7744, targetPort: api}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "countersign.metadata" (list . "broker" "-broker") | nindent 2 }}
spec:
  replicas: {{ .Values.broker.replicas }}
  serviceName: {{ $name }}-broker
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels:
      {{- include "countersign.selector" $broker | nindent 6 }}
  template:
    metadata:
      {{- include "countersign.podMetadata" (list . "broker" .Values.broker (dict "checksum/settings" (sha256sum $settings))) | nindent 6 }}
    spec:
      {{- include "countersign.pod" (list . .Values.broker) | nindent 6 }}
      {{- include "countersign.spread" $broker | nindent 6 }}
      containers:
        - name: broker
          {{- include "countersign.container" (list . .Values.image) | nindent 10 }}
          command: [countersign, serve, --json]
          env:
            - {name: COUNTERSIGN_HOME, value: /var/lib/countersign}
            - {name: COUNTERSIGN_CONFIG, value: /etc/countersign/countersign.toml}
            {{- include "countersign.items" (list 12 .Values.broker.env .Values.broker.extraEnv) }}
          ports:
            - {name: api, containerPort: 7744}
          # A broker answers nothing until it has joined and caught up.
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: {{ div .Values.broker.startupSeconds 5 }}
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.broker.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/countersign}
            - {name: settings, mountPath: /etc/countersign, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/countersign, readOnly: true}
            {{- include "countersign.items" (list 12 .Values.broker.extraVolumeMounts) }}
      volumes:
        - name: settings
          projected:
            sources:
              - configMap: {name: {{ $name }}-broker}
              - configMap: {name: {{ $name }}-policy}
        - name: secrets
          projected:
            defaultMode: 288 # 0440
            sources:
              {{- include "countersign.secret" (list . "key" "key") | nindent 14 }}
              {{- include "countersign.natsSecrets" (list . "natsBroker") | nindent 14 }}
              {{- if .Values.tls.enabled }}
              - secret:
                  name: {{ include "countersign.tlsSecret" . | quote }}
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}, {key: ca.crt, path: ca.crt}]
              {{- end }}
              {{- if and .Values.serviceAccountTokens.enabled (not .Values.serviceAccountTokens.jwksUrl) }}
              - serviceAccountToken: {path: kubernetes-token, expirationSeconds: 3600}
              - configMap:
                  name: kube-root-ca.crt
                  items: [{key: ca.crt, path: kubernetes-ca.crt}]
              {{- end }}
              {{- if (.Values.oidc).enabled }}
              {{- with .Values.oidc.clientSecret }}
              {{- if .name }}
              - secret:
                  name: {{ quote .name }}
                  items: [{key: {{ quote .key }}, path: oidc-client-secret}]
              {{- end }}
              {{- end }}
              {{- with .Values.oidc.ca }}
              {{- if .name }}
              - {{ ternary "secret" "configMap" (eq .kind "Secret") }}:
                  name: {{ quote .name }}
                  items: [{key: {{ quote .key }}, path: oidc-ca.crt}]
              {{- end }}
              {{- end }}
              {{- end }}
        {{- include "countersign.items" (list 8 .Values.broker.extraVolumes) }}
  {{- include "countersign.claim" (list . .Values.broker.storage) | nindent 2 }}
---
{{ include "countersign.disruptionBudget" $broker }}
