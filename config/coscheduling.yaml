# Gangs, beside load-aware placement. Each member needs the label, and the marker that the chart's webhook adds:
#   metadata.labels:               {scheduling.x-k8s.io/pod-group: NAME}
#   containers[].resources.limits: {loadaware.io/bind: "0"}
# Members wait while the daemon is down. Other pods do not.
apiVersion: loadaware.io/v1alpha1
kind: Configuration
profiles:
  - plugins:
      multiPoint:
        enabled: [{name: Coscheduling}]
    pluginConfig:
      - name: Coscheduling
        args:
          permitWaitingTimeSeconds: 60
          podGroupBackoffSeconds: 0
          podGroupRejectPercentage: 10
