# The format as it was released. Later releases must open this file, so never edit it.
apiVersion: loadaware.io/v1alpha1
kind: Configuration
listen: 127.0.0.1:2020
metricProvider:
  type: Prometheus
  address: http://127.0.0.1:9090
  headers: {}
  params: {}
  tls: {}
  insecureSkipVerify: false
  timeout: 10.0
  maxReplyBytes: 67108864
  queries: {}
  signals:
    pressure: {query: psi, overloadThreshold: 0.2}
  hostSuffix: .internal
pollInterval: 15.0
staleAfter: 120.0
evictAfter: 300.0
profiles:
- schedulerName: batch
  percentageOfClustersToScore: 50
  plugins:
    score:
      disabled:
      - {name: '*'}
      enabled:
      - {name: TargetLoadPacking, weight: 2}
  pluginConfig:
  - name: TargetLoadPacking
    args: {targetUtilization: 70}
percentageOfClustersToScore: 100
percentageOfClustersToTolerate: 10
extender:
  listen: 127.0.0.1:2021
  tls: {certFile: a, keyFile: b, clientCaFile: c}
  scale: 100
  margin: 2
  shortlist: 20
  foresee: true
  shadow: false
  maxRequestBytes: 16777216
nodeScore:
  enabled: true
  minInterval: 1.0
  heartbeat: 30.0
  referencePod: {cpu: 500m, memory: 512Mi}
history: {enabled: true, source: auto, lookback: 259200.0, interval: 300.0, maxWorkloads: 20000}
eviction:
  mode: dry-run
  caps: {perNode: 2, perNamespace: 10, perNodePerHour: 6, perHour: 30}
  namespaces: []
  excludedNamespaces: [kube-system]
  labelSelector: ''
  schedulerNames: []
  protectedOwnerKinds: [Job]
  protectedPriority: 2000000000
  evictLocalStorage: false
  minPodAge: 300.0
  minReplicas: 2
  headroom: 0.05
  maxHotShare: 0.5
  cooldown: 300.0
  avoidFor: 600.0
  replacementTimeout: 600.0
  bounceWindow: 900.0
  backoff: 1800.0
  taint: false
  ledgerName: loadaware-evictions
leaderElection: {enabled: false, leaseName: loadaware, leaseDuration: 15.0}
telemetry: {perNodeMetrics: true, decisionLogSize: 5000}
