image:
  # The repository to which the Dockerfile's targets were pushed.
  repository: epipole
  # By default VERSION-cpu, or VERSION-cuda with a GPU.
  tag: ""
  pullSecrets: []

# Ignored when autoscaling is enabled.
replicas: 2

# The server uses as many threads as the CPU limit allows.
resources:
  requests: { cpu: "4", memory: 2Gi }
  limits: { cpu: "4", memory: 4Gi }

gpu:
  # Requests one GPU per pod.
  enabled: false
  resourceName: nvidia.com/gpu
  runtimeClassName: ""

# Flags of `epipole serve`. These keep it within 4Gi: see "Memory" in docs/operations.md.
settings:
  max-sessions: 16
  max-message-mib: 64
  frame-memory-mib: 1024
# Time allowed from SIGTERM to exit.
graceSeconds: 20

# TLS and authentication are required, unless a mesh or the network protects the pods.
insecure: false
tls:
  # A Secret with tls.crt and tls.key. Renewals need no restart.
  secretName: ""
  # Requires client certificates signed by the CA in that Secret's ca.crt.
  requireClientCertificates: false
tenants:
  # A Secret with tenants.json. Changes need no restart.
  secretName: ""

store:
  # A Secret whose `url` is that of your own Valkey or Redis, and the port to allow for it.
  secretName: ""
  port: 6379
valkey:
  # One pod without persistence. After a restart, open sessions are rewritten and others are lost.
  enabled: false
  image: valkey/valkey:9.0-alpine
  # A Secret with a `password` of letters and digits. By default one is generated on installation.
  secretName: ""
  maxMemory: 512mb
  # The limit covers maxMemory plus four copies of the largest snapshot (256 MiB) during its write.
  resources:
    requests: { cpu: 100m, memory: 768Mi }
    limits: { memory: 2Gi }

autoscaling:
  # none, keda, or hpa, which needs an adapter that serves epipole_occupancy as a pod metric.
  kind: none
  minReplicas: 2
  maxReplicas: 10
  targetOccupancy: 0.7
  # Used when kind is keda.
  prometheusUrl: http://prometheus-operated.monitoring:9090

networkPolicy:
  enabled: true
  # NetworkPolicy peers allowed on the gRPC port. The namespace of the route's gateway is added.
  clients:
    - podSelector: {}
  # NetworkPolicy peers allowed on the admin port.
  scrapers:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: monitoring }

route:
  # A GRPCRoute of the Gateway API.
  enabled: false
  gateway: { name: "", namespace: "" }
  # The namespace of the gateway's pods, if it differs: for example, envoy-gateway-system.
  proxyNamespace: ""
  hostnames: []
  # With tls.secretName: the name in the pods' certificate, and a ConfigMap with its ca.crt.
  backendHostname: ""
  backendCaConfigMap: ""

monitoring:
  # A ServiceMonitor and alert rules, for the Prometheus Operator.
  enabled: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  labels: {}

nodeSelector: {}
tolerations: []
# Extra volumes, for custom weights or the store's CA certificate.
volumes: []
volumeMounts: []
