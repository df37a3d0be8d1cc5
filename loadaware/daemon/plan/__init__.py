"""How many replicas of a workload fit where, under real load: the daemon's side of `loadaware plan`.

`admission` first does to the pod what the API server would. `planner` then asks the core's feasibility check and
profile about it, and `replicas` and `disks` cut each node's room by the rules that hold between replicas.
`service` has the route, and that of `explain`, which also asks about a pod that does not exist yet.
"""
