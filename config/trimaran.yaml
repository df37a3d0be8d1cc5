# A KubeSchedulerConfiguration as Trimaran users have it. It loads unchanged, and gets only the plugins that it enables.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: false
profiles:
  - schedulerName: pack
    plugins:
      score:
        disabled:
          - name: NodeResourcesBalancedAllocation
          - name: NodeResourcesFit
        enabled:
          - name: TargetLoadPacking
    pluginConfig:
      - name: TargetLoadPacking
        args:
          targetUtilization: 70
          defaultRequests: {cpu: 2000m}
          defaultRequestsMultiplier: "2"
          metricProvider:
            type: Prometheus
            address: http://prometheus-k8s.monitoring:9090
  - schedulerName: spread
    plugins:
      score:
        enabled:
          - name: LoadVariationRiskBalancing
    pluginConfig:
      - name: LoadVariationRiskBalancing
        args:
          safeVarianceMargin: 1
          safeVarianceSensitivity: 2
