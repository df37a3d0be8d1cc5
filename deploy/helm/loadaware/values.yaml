# observe:   runs no scheduler and changes no pod. Reports where the cluster's own scheduler misplaces pods.
# scheduler: a second, stock kube-scheduler with loadaware beside it. Pods opt in by a label or by schedulerName.
# extender:  loadaware alone, called by your own scheduler over mutual TLS.
# scores:    writes NodeScores and steers no scheduler. To evict, it needs config.eviction.taint.
# watcher:   serves load-watcher's API, for Trimaran.
mode: scheduler

image:
  # No image is published. Build deploy/Dockerfile, and push it where your nodes can pull it.
  repository: loadaware
  # Default: the chart's appVersion.
  tag: ""
  # For the scheduler's image too.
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
# "off", dry-run or enforce, which has the node autoscaler keep the nodes that the load needs, in pools with maxNodes.
capacity: dry-run
# NodeScores by name. They hold the thresholds for eviction, and with a nodeSelector they are node pools.
# With none, the daemon creates `default`, under which a node is hot above 80% of CPU or 85% of memory.
nodeScores: {}
#  default:
#    cpu: {evictThreshold: 0.7}
#    mem: {evictThreshold: 0.9, weight: 2}
#  batch:
#    nodeSelector: pool=batch
#    profile: ""
#    maxNodes: 40
#    mem: {evictThreshold: 0.95}
# Score and record, but leave the choice to the stock scorers.
shadow: false
logFormat: json
# More flags and environment variables for the daemon.
extraArgs: []
extraEnv: []
# For a proxy that signs requests to the metrics source, say. These containers start before the daemon's.
extraContainers: []
extraVolumes: []
# In the daemon's container.
extraVolumeMounts: []

scheduler:
  # What pods put in spec.schedulerName. Profiles in `config` that have names of their own replace it.
  name: loadaware
  image:
    repository: registry.k8s.io/kube-scheduler
    # Default: the cluster's version. If that has no patch number, or a vendor's, a known patch of the same minor.
    tag: ""
  # The share of the nodes to score for each pod, 1 to 100. Default: kube-scheduler's own.
  percentageOfNodesToScore: null
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}

# In mode scheduler, a webhook sends new pods to the second scheduler. It fails open.
steering:
  enabled: true
  # labelled: those with loadaware.io/steer=true. all: all but those with loadaware.io/steer=false.
  namespaces: labelled
  # Never steered, whatever their label. Nor are the cluster's own namespaces.
  excludedNamespaces: []
  # What a hung daemon adds to the creation of a pod.
  timeoutSeconds: 2
  # The API server must be able to reach this port of our pods.
  port: 9443
  # For an API server that cannot reach Services: an https URL that leads to that port.
  url: ""
  # A Secret of your own, with tls.crt, tls.key and ca.crt. Default: the daemon issues and renews a certificate.
  tlsSecretName: ""

# After an uninstall, a Job runs `loadaware back-out`, so that no steered pod waits for a scheduler that is gone.
# It also takes eviction's taint off the nodes.
backOut:
  enabled: true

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
# Default: a PriorityClass of the chart's own, so that our pods are not preempted by those that they place.
priorityClassName: ""
priorityClass:
  create: true
  value: 1000000000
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

serviceAccount:
  # For workload identity.
  annotations: {}
rbac:
  # Cluster-wide rules for plugins of your own. The built-in features get theirs when they are enabled.
  extraRules: []

networkPolicy:
  enabled: false
  # Peers that may reach the status page, the API and /metrics, besides the replicas themselves. List Prometheus here.
  from: []
  # Peers that may reach the extender. Empty admits any that has a client certificate.
  extenderFrom: []

# These two need prometheus-operator. kube-prometheus-stack ignores them without the label `release: ITS_RELEASE`.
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
