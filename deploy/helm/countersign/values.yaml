# The chart creates no Secret and generates nothing. deploy/helm/new-secrets makes what a first install needs.
# NAME below is the release's name, with "-countersign" added unless it holds that word.

# Built from deploy/Dockerfile. The tag defaults to the chart's appVersion, and a digest wins over it.
image: {repository: countersign, tag: "", digest: ""}
imagePullPolicy: IfNotPresent
imagePullSecrets: []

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

# Turn it off only where a mesh encrypts the traffic.
tls:
  enabled: true
  # A Secret with tls.crt, tls.key and ca.crt. The default is NAME-tls.
  secretName: ""
  # With cert-manager, the issuer that fills this Secret and that of NATS. It must provide ca.crt.
  issuerRef: {}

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
  # Such as OTEL_EXPORTER_OTLP_ENDPOINT.
  env: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

gateway:
  enabled: false
  replicas: 2
  # The platforms' tables of gateway.toml, such as [slack].
  settings: ""
  # A Secret whose keys are variables such as COUNTERSIGN_SLACK_BOT_TOKEN.
  secretName: ""
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}
  env: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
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
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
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
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

# Whether two pods of one kind may share a node when there is no other: ScheduleAnyway or DoNotSchedule.
spread: ScheduleAnyway

networkPolicy:
  enabled: true
  # Who may call brokers and gateways besides the release's own pods: agents, the ingress controller, Prometheus.
  clients:
    - namespaceSelector:
        matchLabels: {countersign-client: "true"}
  # Egress rules for the brokers beyond DNS, NATS and the token issuer, such as to a telemetry collector.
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
