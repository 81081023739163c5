image:
  repository: "" # required: where you pushed the image that the Dockerfile builds
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names

# The chart installs no Temporal. Each *Secret here and below is the name of a Secret in Drover's namespace.
temporal:
  address: "" # required: HOST:PORT
  namespace: default
  apiKeySecret: "" # its key is api-key. It turns TLS on
  tls:
    enabled: null # default: on with an API key or any of the next three
    serverName: "" # the name in Temporal's certificate, where that is not the address's
    caSecret: "" # its key is ca.crt. Default: the public authorities
    clientSecret: "" # its keys are tls.crt and tls.key, for mutual TLS

# Drover's settings file. The chart adds `namespace`, the ports, the paths of the tokens, and the agents' commands.
settings: {}

# More files for the workers, by name, under /etc/drover: a validation pod, say. Nothing secret.
files: {}

# The workers' identity in their own cloud.
identity:
  aws:
    roleArn: "" # for IRSA. Pod Identity needs nothing here
  azure:
    clientId: ""
    tenantId: "" # default: the cluster's
  gcp:
    serviceAccount: ""

# Its key is `alerts`, the senders' token. Default: the chart makes one, and keeps it across upgrades. Give your own where
# the chart is rendered without a cluster, as Argo CD does: each rendering would make a new token.
tokensSecret: ""

# The admission policies. One refuses the workers what their role has to allow and they never do (docs/concepts/security.md).
# One keeps a pod out of traffic during its cutover (docs/concepts/cutover.md), and one taints new nodes (docs/concepts/new-nodes.md).
admissionPolicy: true

# Whether Drover moves the pods that other tools evict, such as `kubectl drain` and Karpenter (docs/guides/assisted-drains.md).
assistDrains: false

# The webhook on evictions that `assistDrains` registers (docs/guides/deploying.md).
evictionWebhook:
  port: 10250 # on the servers' pods. GKE's firewall lets the control plane reach only this port and 443
  certManager: false # whether cert-manager makes and renews the certificate. Otherwise the workers do
  clientCaSecret: "" # its key is ca.crt. Only for an API server that presents a client certificate to webhooks
  apiServerCidrs: [] # with any, a NetworkPolicy lets only these addresses reach the port

listen: 0.0.0.0 # "::" in an IPv6 cluster

worker:
  replicas: 2
  secrets: [] # each is mounted at /run/drover/secrets/NAME
  env: []
  resources:
    requests: {cpu: 250m, memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: &offGpuNodes
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference:
            matchExpressions:
              - {key: gpu-drover.io/group, operator: DoesNotExist}
              - {key: nvidia.com/gpu.present, operator: DoesNotExist}
  podLabels: {}
  podAnnotations: {}

server:
  replicas: 2
  # With neither of these it takes alerts, and lets nobody into the console or the API.
  signIn:
    tokensSecret: "" # its key is tokens.yaml, of the lines that `drover token` prints
    proxySecret: "" # its key is secret. The rest is `settings.server.sign_in.proxy`
  service:
    type: ClusterIP
    annotations: {}
  ingress:
    host: "" # with none, there is no Ingress
    className: ""
    tlsSecret: "" # leave it out where the load balancer has the certificate
    annotations: {}
  env: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  affinity: *offGpuNodes
  podLabels: {}
  podAnnotations:
    # An open console never ends its connection, and the server finishes its requests on SIGTERM.
    gpu-drover.io/cutover-timeout: 5s

# Privileged, on every node: the workers expect one wherever `settings.health` does not say `agent: false`.
agent:
  enabled: true
  runtimeClassName: "" # none is needed: the agent loads NVML from the node's own driver
  env: []
  resources:
    requests: {cpu: 10m, memory: 128Mi}
  nodeSelector: {}
  tolerations: [{operator: Exists}]
  affinity: {}
  podLabels: {}
  podAnnotations: {}

monitoring:
  podMonitor: false # this and the two kinds of rules need the Prometheus Operator
  viewerTokenSecret: "" # its key is token. With it the servers are scraped too
  cluster: "" # a label for each series, where one Prometheus sees several clusters
  rules: false # alerts on Drover itself
  gpuRules: false # alerts on NVIDIA's dcgm-exporter, for Drover to act on
  labels: {} # by which your Prometheus selects those
  dashboard: false # a ConfigMap for Grafana's sidecar
