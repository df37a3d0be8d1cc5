# A file for scheduler-plugins, unchanged. The policy is on the victims' PriorityClass:
#   preemption-toleration.scheduling.x-k8s.io/minimum-preemptable-priority: "10000"
#   preemption-toleration.scheduling.x-k8s.io/toleration-seconds: "3600"
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
    plugins:
      postFilter:
        enabled: [{name: PreemptionToleration}]
        disabled: [{name: DefaultPreemption}]
