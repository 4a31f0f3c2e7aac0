# docs/deployment.md walks through a release.

image:
  repository: opwire
  tag: "" # Default: the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Such as [{name: registry}].

replicas: 2 # With autoscaling, the minimum.
device: cuda # Each pod then asks for one gpuResource. Or cpu.
gpuResource: nvidia.com/gpu
resources:
  requests: {cpu: "2", memory: 4Gi}
  limits: {memory: 4Gi}

# A release needs tenantsSecret, clientCaSecret or allowAnonymous. Pods pick up changed Secrets.
tenantsSecret: "" # Holds tenants.toml. A tenant with admin = true may see and act on all.
tlsSecret: "" # Holds tls.crt and tls.key, for the name that clients dial.
clientCaSecret: "" # Holds ca.crt, which must have signed each client's certificate.
allowAnonymous: false
certManager:
  enabled: false # cert-manager then writes tlsSecret, and renews it.
  issuerRef: {} # Such as {name: ours, kind: ClusterIssuer}.
  extraNames: [] # Beside the Service's own.

inference:
  enabled: false # The Open Inference Protocol, on port 8001.
plugins: [] # Modules or files in the pod, such as [acme, /etc/opwire/plugins/nms.py].
pluginsConfigMap: "" # Its files appear in /etc/opwire/plugins.
extraArgs: [] # Such as [--memory-limit=16GiB].
extraEnv: []
listenHost: 0.0.0.0 # "[::]" where pods have only IPv6.

startupSeconds: 900 # A start may have to compile the kernels.
drain:
  # A stopping pod leaves DNS, then serves for this long. Clients look again about every 30 s.
  noticeSeconds: 40
  # Then running calls get this long to finish.
  limitSeconds: 60
# No surge, since a new pod would need a spare GPU.
rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
disruptionBudget: {maxUnavailable: 1}

# These two need the Prometheus Operator, which picks them by their labels.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap with dashboard.json, which Grafana's sidecar picks by its labels.
dashboard:
  enabled: false
  labels: {} # Default: {grafana_dashboard: "1"}.

# It needs prometheus-adapter. A replica that is removed takes its remote tensors with it.
autoscaling:
  enabled: false
  maxReplicas: 4
  queueLength: 1 # The target: seconds that a replica's calls spend queueing, per second.
  behavior: # As in a HorizontalPodAutoscaler.
    # One at a time: queues grow much faster than load, and a new pod takes minutes to help.
    scaleUp:
      stabilizationWindowSeconds: 120
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
    scaleDown:
      stabilizationWindowSeconds: 1800
      policies: [{type: Pods, value: 1, periodSeconds: 600}]

networkPolicy:
  enabled: false
  clients: # Who may call. Default: this namespace.
    - podSelector: {}
  monitoring: # Who may read metrics.
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  egress: [] # Rules for what pods may reach, such as DNS and a collector of traces.

runtimeClassName: ""
nodeSelector: {}
affinity: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
podAnnotations: {}
