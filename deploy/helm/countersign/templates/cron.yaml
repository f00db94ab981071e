{{- if .Values.cron.enabled }}
{{- include "countersign.requireToken" (list . "cron" "cron.enabled") }}
{{- $cron := list . "cron" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "countersign.metadata" (list . "cron" "-cron") | nindent 2 }}
data:
  jobs.toml: {{ toJson .Values.cron.jobs }}
---
# A runner has no port to probe. It follows events through the brokers, so that jobs are never near a NATS password.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "countersign.metadata" (list . "cron" "-cron") | nindent 2 }}
spec:
  replicas: {{ .Values.cron.replicas }}
  minReadySeconds: 10
  selector:
    matchLabels:
      {{- include "countersign.selector" $cron | nindent 6 }}
  template:
    metadata:
      {{- include "countersign.podMetadata" (list . "cron" .Values.cron) | nindent 6 }}
    spec:
      {{- include "countersign.pod" (list . .Values.cron) | nindent 6 }}
      {{- include "countersign.spread" $cron | nindent 6 }}
      # The pause process then reaps what jobs leave behind.
      shareProcessNamespace: true
      containers:
        - name: cron
          {{- include "countersign.container" (list . .Values.cron.image) | nindent 10 }}
          command: [countersign, cron, run, --json, --jobs, /etc/countersign/jobs.toml]
          env:
            {{- include "countersign.callerEnv" (list .) | nindent 12 }}
            - {name: COUNTERSIGN_SITE, value: {{ .Values.cron.site | default .Release.Namespace | quote }}}
            {{- include "countersign.items" (list 12 .Values.cron.env .Values.cron.extraEnv) }}
          resources: {{ toJson .Values.cron.resources }}
          volumeMounts:
            - {name: jobs, mountPath: /etc/countersign, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/countersign, readOnly: true}
            - {name: home, mountPath: /home/countersign}
            - {name: tmp, mountPath: /tmp}
            {{- include "countersign.items" (list 12 .Values.cron.volumeMounts .Values.cron.extraVolumeMounts) }}
      volumes:
        - name: jobs
          configMap: {name: {{ include "countersign.name" . }}-cron}
        - name: secrets
          projected:
            defaultMode: 288 # 0440
            sources:
              {{- include "countersign.callerSecrets" (list . "cronToken") | nindent 14 }}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- include "countersign.items" (list 8 .Values.cron.volumes .Values.cron.extraVolumes) }}
---
{{ include "countersign.disruptionBudget" $cron }}
{{- end }}
