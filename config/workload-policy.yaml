# Replica quotas by zone or pool for pods with the label workload-policy/kosmos.io. Load breaks ties.
apiVersion: loadaware.io/v1alpha1
kind: Configuration
profiles:
  - plugins:
      filter:
        enabled: [{name: WorkloadPolicy}]
      score:
        enabled: [{name: WorkloadPolicy, weight: 3}]
