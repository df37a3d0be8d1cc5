"""From a pod and some nodes to a pick. The extender, `explain`, `plan`, eviction and replay all come through `Placer`.

A `Profile` runs the plugins, which filter and score. `stock` and `preferences` work out what kube-scheduler's own
plugins would make of the pod, and `choice` narrows the nodes down to one. All of it reads `core.cluster`.
"""
