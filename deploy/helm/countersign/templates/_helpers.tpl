{{/* Short enough for the longest suffix and a StatefulSet's revision hash. */}}
{{- define "countersign.name" -}}
{{- ternary .Release.Name (printf "%s-countersign" .Release.Name) (contains "countersign" .Release.Name) | trunc 44 | trimSuffix "-" -}}
{{- end }}

{{- define "countersign.host" -}}
{{ include "countersign.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "countersign.url" -}}
{{ ternary "https" "http" .Values.tls.enabled }}://{{ include "countersign.host" . }}:7744
{{- end }}

{{- define "countersign.publicUrl" -}}
{{- .Values.broker.publicUrl | default (ternary (printf "https://%s" .Values.ingress.host) "" .Values.ingress.enabled) -}}
{{- end }}

{{- define "countersign.tlsSecret" -}}
{{- .Values.tls.secretName | default (printf "%s-tls" (include "countersign.name" .)) -}}
{{- end }}

{{- define "countersign.natsTlsSecret" -}}
{{- .Values.nats.tls.secretName | default (printf "%s-nats-tls" (include "countersign.name" .)) -}}
{{- end }}

{{- define "countersign.natsDomain" -}}
{{ include "countersign.name" . }}-nats.{{ .Release.Namespace }}.svc
{{- end }}

{{/* The chart's own NATS servers, with spaces between. */}}
{{- define "countersign.natsHosts" -}}
{{- range until 3 }}{{ if . }} {{ end }}{{ include "countersign.name" $ }}-nats-{{ . }}.{{ include "countersign.natsDomain" $ }}{{ end -}}
{{- end }}

{{/* A TOML string, or an array of them. `quote` writes escapes that TOML lacks, and JSON leaves two controls bare. */}}
{{- define "countersign.toml" -}}
{{- toJson . | replace "\u007f" `\u007f` | replace "\u0085" `\u0085` -}}
{{- end }}

{{/* The rest take a list: the root context, then their arguments. */}}

{{/* component */}}
{{- define "countersign.selector" -}}
app.kubernetes.io/name: countersign
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Maps of strings, and no root context. The last to have a key wins, even with an empty string. */}}
{{- define "countersign.overlay" -}}
{{- $all := dict }}
{{- range . }}{{ range $key, $value := . }}{{ $_ := set $all $key $value }}{{ end }}{{ end }}
{{- toJson $all }}
{{- end }}

{{/* component */}}
{{- define "countersign.ownLabels" -}}
{{ include "countersign.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* component, suffix of the name, then any maps of further labels */}}
{{- define "countersign.metadata" -}}
{{- $root := first . }}{{ $own := include "countersign.ownLabels" (slice . 0 2) | fromYaml -}}
name: {{ include "countersign.name" $root }}{{ index . 2 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "countersign.overlay" (concat (list $root.Values.commonLabels $own) (slice . 3)) | nindent 2 }}
{{- end }}

{{/* component, its values, then any maps of the chart's own annotations */}}
{{- define "countersign.podMetadata" -}}
{{- $all := (first .).Values }}{{ $values := index . 2 }}
{{- /* NATS goes without the version, so that a new Countersign does not restart it. */}}
{{- $own := include (ternary "countersign.selector" "countersign.ownLabels" (eq (index . 1) "nats")) (slice . 0 2) | fromYaml -}}
labels:
  {{- include "countersign.overlay" (list $all.commonLabels $all.podLabels $values.podLabels $own) | nindent 2 }}
annotations:
  {{- include "countersign.overlay" (concat (list $all.podAnnotations $values.podAnnotations) (slice . 3)) | nindent 2 }}
{{- end }}

{{/* An indentation and lists, and no root context. Continues a YAML list with their items. */}}
{{- define "countersign.items" -}}
{{- range rest . }}{{ range . }}
{{- printf "- %s" (toJson .) | nindent (first $) }}
{{- end }}{{ end }}
{{- end }}

{{/* component, suffix of the name, the Service's values, port */}}
{{- define "countersign.service" -}}
{{- $values := index . 3 | default dict }}{{ $type := $values.type | default "ClusterIP" }}
{{- $spec := dict }}{{ $outside := list "NodePort" "LoadBalancer" }}{{ $balanced := list "LoadBalancer" }}
{{- range $key, $types := dict "nodePort" $outside "externalTrafficPolicy" $outside "loadBalancerClass" $balanced "loadBalancerSourceRanges" $balanced }}
{{- with get $values $key }}
{{- if not (has $type $types) }}{{ fail (printf "a Service's %s needs the type %s" $key (join " or " $types)) }}{{ end }}
{{- $_ := set $spec $key . }}
{{- end }}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "countersign.metadata" (append (slice . 0 3) $values.labels) | nindent 2 }}
  {{- with $values.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $type }}
  {{- range $key, $value := omit $spec "nodePort" }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  selector:
    {{- include "countersign.selector" (slice . 0 2) | nindent 4 }}
  ports:
    - {{ merge (last .) (pick $spec "nodePort") | toJson }}
{{- end }}

{{/* image */}}
{{- define "countersign.container" -}}
{{- $root := first . }}{{ $image := last . -}}
image: "{{ $image.repository }}{{ if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default $root.Chart.AppVersion }}{{ end }}"
imagePullPolicy: {{ $root.Values.imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* the component's values */}}
{{- define "countersign.pod" -}}
{{- $root := first . }}{{ $values := last . -}}
serviceAccountName: {{ $values.serviceAccountName | default (include "countersign.name" $root) }}
automountServiceAccountToken: {{ not (empty $values.serviceAccountName) }}
# A Service named countersign would otherwise set COUNTERSIGN_* variables.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- range $key := list "affinity" "nodeSelector" "tolerations" "priorityClassName" "imagePullSecrets" }}
{{- with get $values $key | default (get $root.Values $key) }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* component */}}
{{- define "countersign.spread" -}}
{{- $all := (first .).Values }}{{ $selector := dict "matchLabels" (include "countersign.selector" . | fromYaml) -}}
topologySpreadConstraints:
{{- range (get $all (last .)).topologySpreadConstraints | default $all.topologySpreadConstraints }}
  - {{ set (deepCopy .) "labelSelector" (.labelSelector | default $selector) | toJson }}
{{- else }}
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: {{ $all.spread }}
    labelSelector: {{ toJson $selector }}
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector: {{ toJson $selector }}
{{- end }}
{{- end }}

{{/* component */}}
{{- define "countersign.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "countersign.metadata" (append . (printf "-%s" (last .))) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "countersign.selector" . | nindent 6 }}
{{- end }}

{{/* storage */}}
{{- define "countersign.claim" -}}
volumeClaimTemplates:
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      {{- with (last .).className }}
      storageClassName: {{ quote . }}
      {{- end }}
      resources:
        requests: {storage: {{ (last .).size | quote }}}
{{- end }}

{{/* A source of a projected volume: entry of .Values.secrets, file name */}}
{{- define "countersign.secret" -}}
{{- $secret := get (first .).Values.secrets (index . 1) -}}
- secret:
    name: {{ $secret.name | default (include "countersign.name" (first .)) | quote }}
    items: [{key: {{ quote $secret.key }}, path: {{ last . }}}]
{{- end }}

{{/* The sources of a pod that calls the brokers: entry of .Values.secrets */}}
{{- define "countersign.callerSecrets" -}}
{{ include "countersign.secret" (append . "token") }}
{{- if (first .).Values.tls.enabled }}
- secret:
    name: {{ include "countersign.tlsSecret" (first .) | quote }}
    items: [{key: ca.crt, path: ca.crt}]
{{- end }}
{{- end }}

{{- define "countersign.callerEnv" -}}
- {name: COUNTERSIGN_URL, value: {{ include "countersign.url" (first .) | quote }}}
- {name: COUNTERSIGN_TOKEN_FILE, value: /run/secrets/countersign/token}
{{- if (first .).Values.tls.enabled }}
- {name: COUNTERSIGN_CA_FILE, value: /run/secrets/countersign/ca.crt}
{{- end }}
{{- end }}

{{/* The sources of a pod that connects to NATS: entry of .Values.secrets */}}
{{- define "countersign.natsSecrets" -}}
{{ include "countersign.secret" (append . "nats") }}
{{- if (first .).Values.nats.tls.enabled }}
- secret:
    name: {{ include "countersign.natsTlsSecret" (first .) | quote }}
    items: [{key: ca.crt, path: nats-ca.crt}]
{{- end }}
{{- end }}

{{/* The [nats] table that reads those: user */}}
{{- define "countersign.natsTable" -}}
{{- $nats := (first .).Values.nats }}{{ $urls := $nats.urls }}
{{- if not $urls }}
{{- range splitList " " (include "countersign.natsHosts" (first .)) }}
{{- $urls = append $urls (printf "%s://%s:4222" (ternary "tls" "nats" $nats.tls.enabled) .) }}
{{- end }}
{{- end -}}
[nats]
url = {{ join "," $urls | include "countersign.toml" }}
{{- if eq $nats.auth "credentials" }}
credentials_file = "/run/secrets/countersign/nats"
{{- else }}
user = {{ last . | quote }}
password_file = "/run/secrets/countersign/nats"
{{- end }}
{{- if $nats.tls.enabled }}
ca_file = "/run/secrets/countersign/nats-ca.crt"
{{- end }}
{{- end }}

{{/* Stops the render unless a working token has the role: role, what needs it */}}
{{- define "countersign.requireToken" -}}
{{- $role := index . 1 }}{{ $found := false }}
{{- range (first .).Values.tokens }}{{ if and (eq .role $role) (not .revoked) }}{{ $found = true }}{{ end }}{{ end }}
{{- if not $found }}
{{- fail (printf "%s needs a token with the role %s in `tokens`; deploy/helm/new-secrets makes one" (last .) $role) }}
{{- end }}
{{- end }}
