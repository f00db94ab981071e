{{- include "countersign.requireToken" (list . "admin" "applying the policy") -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "countersign.metadata" (list . "policy" "-policy") | nindent 2 }}
data:
  policy.toml: {{ toJson .Values.policy }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "countersign.metadata" (list . "policy" "-policy") | nindent 2 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  # The brokers may still be starting. A policy that is not valid fails at once.
  backoffLimit: 10
  activeDeadlineSeconds: {{ add .Values.broker.startupSeconds 300 }}
  podFailurePolicy:
    rules:
      - action: FailJob
        onExitCodes: {containerName: validate, operator: In, values: [78]}
  template:
    metadata:
      {{- include "countersign.podMetadata" (list . "policy" .Values.broker) | nindent 6 }}
    spec:
      {{- /* It goes where the brokers may. A rule that keeps them apart could leave it no node. */}}
      {{- $affinity := pick (.Values.broker.affinity | default .Values.affinity | default dict) "nodeAffinity" }}
      {{- $root := dict "Release" .Release "Values" (omit .Values "affinity") }}
      {{- include "countersign.pod" (list $root (set (deepCopy .Values.broker) "affinity" $affinity)) | nindent 6 }}
      restartPolicy: Never
      initContainers:
        - name: validate
          {{- include "countersign.container" (list . .Values.image) | nindent 10 }}
          command: [countersign, policy, validate, /etc/countersign/policy.toml]
          resources: &resources
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          volumeMounts:
            - {name: policy, mountPath: /etc/countersign, readOnly: true}
      containers:
        - name: apply
          {{- include "countersign.container" (list . .Values.image) | nindent 10 }}
          command: [countersign, policy, apply, /etc/countersign/policy.toml]
          env:
            {{- include "countersign.callerEnv" (list .) | nindent 12 }}
          resources: *resources
          volumeMounts:
            - {name: policy, mountPath: /etc/countersign, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/countersign, readOnly: true}
      volumes:
        - name: policy
          configMap: {name: {{ include "countersign.name" . }}-policy}
        - name: secrets
          projected:
            defaultMode: 288 # 0440
            sources:
              {{- include "countersign.callerSecrets" (list . "adminToken") | nindent 14 }}
