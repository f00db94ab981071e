# An agent with no stored secret, for the release `countersign` in the namespace `countersign`.
# It needs the values of examples/values.yaml, and the brokers' certificate authority:
#   kubectl --namespace shop create configmap countersign-ca --from-file ca.crt
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels:
    countersign-client: "true"
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: deployer, namespace: shop}
---
apiVersion: v1
kind: Pod
metadata: {name: deployer, namespace: shop}
spec:
  serviceAccountName: deployer
  automountServiceAccountToken: false
  restartPolicy: Never
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: agent
      image: countersign-runner:0.2.0
      command: [countersign, run, --reason, Marks the release as done, --, touch, released]
      workingDir: /workspace
      env:
        - {name: COUNTERSIGN_URL, value: "https://countersign.countersign.svc:7744"}
        - {name: COUNTERSIGN_TOKEN_FILE, value: /run/secrets/countersign/token}
        - {name: COUNTERSIGN_CA_FILE, value: /run/secrets/countersign/ca.crt}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {memory: 128Mi}
      volumeMounts:
        - {name: countersign, mountPath: /run/secrets/countersign, readOnly: true}
        - {name: workspace, mountPath: /workspace}
  volumes:
    - name: countersign
      projected:
        sources:
          - serviceAccountToken: {path: token, audience: countersign, expirationSeconds: 600}
          - configMap: {name: countersign-ca}
    - {name: workspace, emptyDir: {}}
