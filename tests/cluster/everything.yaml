# Values that turn on what the release of docs/deployment.md leaves off.
clientCaSecret: opwire-clients
inference: {enabled: true}
extraArgs: [--memory-limit=1GiB]
extraEnv: [{name: OPWIRE_LEASE, value: "45"}]
serviceMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true, labels: {release: prometheus}}
dashboard: {enabled: true}
autoscaling: {enabled: true, queueLength: 0.5}
certManager: {enabled: true, issuerRef: {name: opwire}, extraNames: [gpu.example]}
networkPolicy: {enabled: true, egress: [{ports: [{port: 4317}]}]}
runtimeClassName: nvidia
