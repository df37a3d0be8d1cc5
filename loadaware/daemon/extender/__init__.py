"""The API that kube-scheduler calls.

`service` answers `filter` with the pick of `core.scoring`, and is on the path of every pod. `binding` and `preemption`
serve the verbs that gangs, protection from preemption and a second scheduler need.
"""
