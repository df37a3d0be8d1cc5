# Koordinator's LoadAwareScheduling in place of the default plugins. Its filter is strict: a pod for which every node is
# above a threshold stays Pending.
#
# A node may have thresholds of its own:
#   kubectl annotate node NAME scheduling.koordinator.sh/usage-thresholds='{"usageThresholds": {"cpu": 80}}'
apiVersion: loadaware.io/v1alpha1
kind: Configuration
profiles:
  - plugins:
      multiPoint:
        disabled:
          - name: "*"
        enabled:
          - name: LoadAwareScheduling
    pluginConfig:
      - name: LoadAwareScheduling
        args:
          usageThresholds: {cpu: 65, memory: 95}
          resourceWeights: {cpu: 1, memory: 1}
          estimatedScalingFactors: {cpu: 85, memory: 70}
          aggregated:
            scoreAggregationType: p95
            scoreAggregatedDuration: 10m
