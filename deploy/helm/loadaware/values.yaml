# scheduler: a second, stock kube-scheduler with loadaware beside it. Pods opt in by schedulerName.
# extender:  loadaware alone, called by your own scheduler over mutual TLS.
# scores:    writes NodeScores and steers no scheduler.
# watcher:   serves load-watcher's API, for Trimaran.
mode: scheduler

image:
  # No image is published. Build deploy/Dockerfile, and push it where your nodes can pull it.
  repository: loadaware
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

source:
  # The URL of Prometheus or a relative. With none here or in `config`, metrics-server is read.
  prometheus: ""
  # A Secret to mount at /etc/loadaware/source, for the tokens, passwords and certificates that `config` names.
  secretName: ""
  # The key in that Secret that holds the source's token, if it has one.
  tokenKey: ""

# The configuration file: loadaware's own format, or a KubeSchedulerConfiguration that enables its plugins.
config: {}

# "off", dry-run or enforce.
eviction: dry-run
# Score and record, but leave the choice to the stock scorers.
shadow: false
logFormat: json
# More flags and environment variables for the daemon.
extraArgs: []
extraEnv: []

scheduler:
  # What pods put in spec.schedulerName. Profiles in `config` that have names of their own replace it.
  name: loadaware
  image:
    repository: registry.k8s.io/kube-scheduler
    # Default: the cluster's version.
    tag: ""
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}

extender:
  # A Secret with tls.crt and tls.key, and with ca.crt, the CA of the scheduler's client certificate.
  tlsSecretName: ""
  # Fix the Service's address for a scheduler on the host network, which cannot resolve Service names.
  clusterIP: ""

replicas: 2
resources:
  requests: {cpu: 250m, memory: 256Mi}
  # No CPU limit: every pod waits while the extender is throttled.
  limits: {memory: 1Gi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}
# OpenShift assigns the user itself: set runAsUser and runAsGroup to null there.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

rbac:
  # Cluster-wide rules for plugins of your own. The built-in features get theirs when they are enabled.
  extraRules: []

networkPolicy:
  enabled: false
  # Peers that may reach the status page, the API and /metrics, besides the replicas themselves. List Prometheus here.
  from: []
  # Peers that may reach the extender. Empty admits any that has a client certificate.
  extenderFrom: []

# These two need prometheus-operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}
  # The label matchers of the daemon's series. Default: those that the ServiceMonitor gives them.
  selector: ""
  # Where you host docs/runbook.md.
  runbookUrl: ""

# A ConfigMap for Grafana's dashboard sidecar.
dashboards:
  enabled: true
  labels:
    grafana_dashboard: "1"
