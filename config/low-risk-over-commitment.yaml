# For clusters whose limits far exceed requests: avoid the nodes where bursts would collide.
apiVersion: loadaware.io/v1alpha1
kind: Configuration
profiles:
  - plugins:
      score:
        disabled: [{name: "*"}]
        enabled: [{name: LowRiskOverCommitment}]
    pluginConfig:
      - name: LowRiskOverCommitment
        args:
          # Or one number for both. Memory is a gauge that no source smooths.
          smoothingWindowSize: {cpu: 5, memory: 1}
          # 1 counts only overcommitted limits, 0 only measured load.
          riskLimitWeights: {cpu: 0.5, memory: 0.7}
