# The settings that most installations touch, at their defaults. docs/configuration.md lists the rest.
apiVersion: loadaware.io/v1alpha1
kind: Configuration

metricProvider:
  type: Prometheus
  address: http://prometheus-k8s.monitoring:9090
pollInterval: 15s
staleAfter: 2m
evictAfter: 5m

profiles:
  # With no schedulerName, a profile serves every pod that has no profile of its own.
  - plugins:
      filter:
        enabled: [{name: Overload}]
      score:
        enabled: [{name: OverloadRisk, weight: 1}]
    pluginConfig:
      - name: Overload
        args:
          # Each node goes by its own thresholds, unless you set some here: {cpu: 80, memory: 85}.
          usageThresholds: {}
          strict: false

eviction:
  mode: dry-run
