# Relieve hot nodes, starting with a few namespaces. The thresholds are in the NodeScore objects.
# docs/eviction.md explains every setting.
apiVersion: loadaware.io/v1alpha1
kind: Configuration

evictAfter: 5m

eviction:
  # Read `loadaware evict` for a few days, then change this to enforce. No restart is needed.
  # With the Helm chart, leave this key out and set the value `eviction`.
  mode: dry-run
  namespaces: [shop, team-*]
  labelSelector: tier notin (database, queue)
  # The schedulers that call the extender. Other schedulers' pods stay, unless `taint` is on.
  schedulerNames: [loadaware]
  taint: false
  protectedOwnerKinds: [Job, StatefulSet]
  protectedPriority: 1000000
  minPodAge: 10m
  caps:
    perNode: 2
    perHour: 20
