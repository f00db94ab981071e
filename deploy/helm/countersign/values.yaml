# The chart creates no Secret and generates nothing. deploy/helm/new-secrets makes what a first install needs.
# NAME below is the release's name, with "-countersign" added unless it holds that word.

# Built from deploy/Dockerfile. The tag defaults to the chart's appVersion, and a digest wins over it.
image: {repository: countersign, tag: "", digest: ""}
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# On every object and pod of the chart. They are never part of a selector.
commonLabels: {}
# On every pod. broker, gateway, cron, nats and backup each add their own, which win.
podLabels: {}
podAnnotations: {}
# For every pod whose own section leaves the value empty.
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# These take the place of `spread`. One without a labelSelector counts the pods of its own kind.
topologySpreadConstraints: []

# More objects for the release. A map is installed as it is, and a string is rendered as a template first.
extraObjects: []

# The brokers' Service. Callers from outside the cluster must also be in networkPolicy.clients.
service:
  # ClusterIP, NodePort or LoadBalancer.
  type: ClusterIP
  annotations: {}
  labels: {}
  # For NodePort and LoadBalancer. With 0, Kubernetes picks the port.
  nodePort: 0
  externalTrafficPolicy: ""
  # For LoadBalancer.
  loadBalancerClass: ""
  loadBalancerSourceRanges: []

# Where each secret is. An empty name is the Secret NAME. A pod is given only the keys that it needs.
secrets:
  key: {name: "", key: key}
  adminToken: {name: "", key: admin-token}
  gatewayToken: {name: "", key: gateway-token}
  cronToken: {name: "", key: cron-token}
  natsBroker: {name: "", key: nats-broker}
  natsWorker: {name: "", key: nats-worker}
  natsRoute: {name: "", key: nats-route}

# The text of policy.toml. A Job applies it after each install, upgrade and rollback.
policy: |
  preset = "cautious"
  approvers = ["admin"]

# Each is {name, role, sha256}, and may have `site` and `revoked: true`. Taking one out does not revoke it.
tokens: []

# Lets agents authenticate with projected ServiceAccount tokens.
serviceAccountTokens:
  enabled: false
  # kubectl get --raw /.well-known/openid-configuration
  issuer: ""
  audience: countersign
  # Binds every such agent to this site. If empty, each states its own.
  site: ""
  # An https URL that needs no credential. If empty, the keys come from this cluster's API server.
  jwksUrl: ""

# Lets people sign on through an OpenID Connect provider; see docs/reference/sign-on.md. It needs broker.publicUrl or the Ingress.
# The provider's redirect URI is that address with /signon/callback added.
oidc:
  enabled: false
  issuer: ""
  clientId: ""
  # An existing Secret. With no name, the broker is a public client.
  clientSecret: {name: "", key: client-secret}
  # An existing ConfigMap or Secret, if a private authority signed the provider's certificate.
  ca: {kind: ConfigMap, name: "", key: ca.crt}
  # Further scopes to ask for.
  scopes: []
  # Empty if the provider sends no groups.
  groupsClaim: groups
  emailVerifiedClaim: email_verified
  # How long a sign-on lasts.
  lifetime: 12h
  adminGroups: []
  auditorGroups: []

# Trusted issuers of CI tokens, such as GitHub Actions. Each is {issuer, audience}, and may have `site` and `jwksUrl`.
issuers: []

# Turn it off only where a mesh encrypts the traffic.
tls:
  enabled: true
  # A Secret with tls.crt, tls.key and ca.crt. The default is NAME-tls.
  secretName: ""
  # With cert-manager, the issuer that fills this Secret and that of NATS. It must provide ca.crt.
  issuerRef: {}
  # More names for cert-manager to put in the brokers' certificate, such as that of a load balancer.
  extraDnsNames: []

broker:
  replicas: 3
  # Set it to false once the cluster exists, so that an empty NATS is never taken for a new installation.
  mayFound: true
  # How many log messages lie between snapshots. An idle broker adds two a second.
  snapshotEvery: 100000
  # The second part of NATS subjects.
  namespace: default
  # Where browsers reach the inbox. The default is the Ingress's host.
  publicUrl: ""
  # More of countersign.toml, such as `retention` or [limits]. The chart writes [cluster], [stream], [nats] and [tls].
  settings: ""
  # How long a broker may take to join and catch up.
  startupSeconds: 900
  storage: {size: 10Gi, className: ""}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  # Such as OTEL_EXPORTER_OTLP_ENDPOINT. A container gets both `env` and `extraEnv`.
  env: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

gateway:
  enabled: false
  replicas: 2
  # The platforms' tables of gateway.toml, such as [slack].
  settings: ""
  # A Secret whose keys are variables such as COUNTERSIGN_SLACK_BOT_TOKEN.
  secretName: ""
  # It takes the same keys as the brokers' `service`.
  service: {type: ClusterIP, annotations: {}}
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}
  env: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

cron:
  enabled: false
  replicas: 2
  # The Dockerfile's target `runner`, or an image built on it that has the jobs' programs.
  image: {repository: countersign-runner, tag: "", digest: ""}
  # The text of jobs.toml. Runners reload it without a restart.
  jobs: ""
  # All runners share one site. The default is the release's namespace.
  site: ""
  # An existing ServiceAccount, for jobs that call the Kubernetes API.
  serviceAccountName: ""
  # Jobs inherit no variables from the runner, so give them their secrets as files.
  volumes: []
  volumeMounts: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  env: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

nats:
  # The servers of an outside NATS. If there are none, the chart runs three.
  urls: []
  # What secrets.natsBroker and secrets.natsWorker hold: a `password`, or for an outside NATS a `credentials` file.
  auth: password
  brokerUser: broker
  workerUser: worker
  streamReplicas: 3
  # How many events NATS keeps for workers.
  streamMaxMessages: 1000000
  tls:
    enabled: true
    # A Secret with tls.crt, tls.key and ca.crt; for an outside NATS, only ca.crt. The default is NAME-nats-tls.
    secretName: ""
  # The rest is for the chart's own servers. The image needs a shell.
  image: {repository: nats, tag: 2.11.15-alpine, digest: ""}
  # With `always`, an acknowledged write is on disk. NATS 2.9 lacks the setting, and needs "".
  syncInterval: always
  storage: {size: 10Gi, className: ""}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

# A CronJob that runs `countersign backup` with secrets.adminToken.
backup:
  enabled: false
  schedule: "17 2 * * *"
  timeZone: Etc/UTC
  suspend: false
  # How many backups stay. Older ones are deleted only after a new one is whole.
  keep: 14
  # A Job fails after this long, counting its retries.
  activeDeadlineSeconds: 3600
  backoffLimit: 3
  # The Dockerfile's target `runner`, since the job needs a shell.
  image: {repository: countersign-runner, tag: "", digest: ""}
  # If empty, the chart makes the claim NAME-backup from `storage`, and leaves it when the release is uninstalled.
  existingClaim: ""
  # It needs room for one more backup than `keep`.
  storage: {size: 20Gi, className: ""}
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# Whether two pods of one kind may share a node when there is no other: ScheduleAnyway or DoNotSchedule.
spread: ScheduleAnyway

networkPolicy:
  enabled: true
  # Who may call brokers and gateways besides the release's own pods: agents, the ingress controller, Prometheus.
  clients:
    - namespaceSelector:
        matchLabels: {countersign-client: "true"}
  # Where `oidc` and `issuers` are, such as an ipBlock. If empty, the brokers may reach their ports at any address.
  signOnPeers: []
  # Egress rules for the brokers beyond DNS, NATS, sign-on and the token issuer, such as to a telemetry collector.
  brokerEgress: []

ingress:
  enabled: false
  className: ""
  host: ""
  # A second host, for Slack or Feishu to call the gateways over HTTP.
  gatewayHost: ""
  # The certificate for those hosts. If empty, the controller uses its default.
  secretName: ""
  # With tls.enabled the brokers speak HTTPS, which some controllers must be told here.
  annotations: {}
  gatewayAnnotations: {}

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  labels: {}
