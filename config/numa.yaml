# Align Guaranteed pods with NUMA zones. Needs an exporter that publishes NodeResourceTopology objects.
apiVersion: loadaware.io/v1alpha1
kind: Configuration
profiles:
  - plugins:
      multiPoint:
        enabled: [{name: NodeResourceTopologyMatch}]
    pluginConfig:
      - name: NodeResourceTopologyMatch
        args:
          scoringStrategy:
            # Or LeastAllocated, BalancedAllocation or LeastNUMANodes.
            type: MostAllocated
            resources: [{name: cpu, weight: 3}, {name: memory, weight: 1}]
          # Without this, a burst can overbook a zone before the exporter reports the first of its pods.
          cacheResyncPeriodSeconds: 5
