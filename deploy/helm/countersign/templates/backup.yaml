{{- if (.Values.backup).enabled }}
{{- $name := include "countersign.name" . }}
{{- $backup := .Values.backup -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "countersign.metadata" (list . "backup" "-backup") | nindent 2 }}
data:
  backup.sh: {{ .Files.Get "config/backup.sh" | toYaml | indent 2 | trim }}
{{- if not $backup.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "countersign.metadata" (list . "backup" "-backup") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $backup.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $backup.storage.size }}}
{{- end }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "countersign.metadata" (list . "backup" "-backup") | nindent 2 }}
spec:
  schedule: {{ quote $backup.schedule }}
  {{- with $backup.timeZone }}
  timeZone: {{ quote . }}
  {{- end }}
  suspend: {{ $backup.suspend | default false }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    metadata:
      labels:
        {{- (include "countersign.metadata" (list . "backup" "-backup") | fromYaml).labels | toYaml | nindent 8 }}
    spec:
      backoffLimit: {{ int64 $backup.backoffLimit }}
      # Without it, a pod that never starts would hold back every later backup, and nothing would fail.
      activeDeadlineSeconds: {{ int64 $backup.activeDeadlineSeconds }}
      template:
        metadata:
          {{- include "countersign.podMetadata" (list . "backup" $backup) | nindent 10 }}
        spec:
          {{- include "countersign.pod" (list . $backup) | nindent 10 }}
          # A failed pod stays, with its log.
          restartPolicy: Never
          containers:
            - name: backup
              {{- include "countersign.container" (list . $backup.image) | nindent 14 }}
              command:
                - sh
                - /etc/countersign/backup.sh
                - /backups
                - {{ printf "%s.%s" .Release.Namespace $name | quote }}
                - {{ int64 $backup.keep | quote }}
                - {{ div $backup.activeDeadlineSeconds 60 | add 2 | quote }}
              env:
                {{- include "countersign.callerEnv" (list .) | nindent 16 }}
                {{- include "countersign.items" (list 16 $backup.extraEnv) }}
              resources: {{ toJson $backup.resources }}
              volumeMounts:
                - {name: backups, mountPath: /backups}
                - {name: script, mountPath: /etc/countersign, readOnly: true}
                - {name: secrets, mountPath: /run/secrets/countersign, readOnly: true}
                {{- include "countersign.items" (list 16 $backup.extraVolumeMounts) }}
          volumes:
            - name: backups
              persistentVolumeClaim: {claimName: {{ $backup.existingClaim | default (printf "%s-backup" $name) | quote }}}
            - name: script
              configMap: {name: {{ $name }}-backup}
            - name: secrets
              projected:
                defaultMode: 288 # 0440
                sources:
                  {{- include "countersign.callerSecrets" (list . "adminToken") | nindent 18 }}
            {{- include "countersign.items" (list 12 $backup.extraVolumes) }}
{{- end }}
