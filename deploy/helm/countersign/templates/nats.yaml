{{- if not .Values.nats.urls }}
{{- if or (ne .Values.nats.auth "password") (gt (int .Values.nats.streamReplicas) 3) }}
{{- fail "the chart's own NATS has three servers and takes passwords; for anything else, set nats.urls" }}
{{- end }}
{{- $name := include "countersign.name" . }}
{{- $nats := list . "nats" }}
{{- $files := dict "nats.conf" (tpl (.Files.Get "config/nats.conf") .) "start.sh" (tpl (.Files.Get "config/start-nats.sh") .) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "countersign.metadata" (list . "nats" "-nats") | nindent 2 }}
data:
  {{- toYaml $files | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "countersign.metadata" (list . "nats" "-nats") | nindent 2 }}
spec:
  clusterIP: None
  # No server is ready until it has found the others.
  publishNotReadyAddresses: true
  selector:
    {{- include "countersign.selector" $nats | nindent 4 }}
  ports:
    - {name: client, port: 4222, targetPort: client, appProtocol: tcp}
    - {name: route, port: 6222, targetPort: route, appProtocol: tcp}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "countersign.metadata" (list . "nats" "-nats") | nindent 2 }}
spec:
  replicas: 3
  serviceName: {{ $name }}-nats
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels:
      {{- include "countersign.selector" $nats | nindent 6 }}
  template:
    metadata:
      {{- include "countersign.podMetadata" (list . "nats" .Values.nats (dict "checksum/settings" (toJson $files | sha256sum))) | nindent 6 }}
    spec:
      {{- include "countersign.pod" (list . .Values.nats) | nindent 6 }}
      {{- include "countersign.spread" $nats | nindent 6 }}
      terminationGracePeriodSeconds: 60
      containers:
        - name: nats
          {{- include "countersign.container" (list . .Values.nats.image) | nindent 10 }}
          command: [sh, /etc/nats/start.sh]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- include "countersign.items" (list 12 .Values.nats.extraEnv) }}
          ports:
            - {name: client, containerPort: 4222}
            - {name: route, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          # Passes once the server's streams have caught up, so that a rollout keeps a quorum.
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          # Lame duck mode hands leadership over at once, where an election takes seconds.
          lifecycle:
            preStop:
              exec:
                command: [sh, -c, "nats-server --signal ldm=$(cat /var/lib/nats/pid) && sleep 30"]
          resources: {{ toJson .Values.nats.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/nats}
            - {name: settings, mountPath: /etc/nats, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/nats, readOnly: true}
            {{- include "countersign.items" (list 12 .Values.nats.extraVolumeMounts) }}
      volumes:
        - name: settings
          configMap: {name: {{ $name }}-nats}
        - name: secrets
          projected:
            defaultMode: 288 # 0440
            sources:
              {{- include "countersign.secret" (list . "natsBroker" "broker") | nindent 14 }}
              {{- include "countersign.secret" (list . "natsWorker" "worker") | nindent 14 }}
              {{- include "countersign.secret" (list . "natsRoute" "route") | nindent 14 }}
              {{- if .Values.nats.tls.enabled }}
              - secret: {name: {{ include "countersign.natsTlsSecret" . | quote }}}
              {{- end }}
        {{- include "countersign.items" (list 8 .Values.nats.extraVolumes) }}
  {{- include "countersign.claim" (list . .Values.nats.storage) | nindent 2 }}
---
{{ include "countersign.disruptionBudget" $nats }}
{{- end }}
