"""Every judgement of a pod or a node, with no I/O.

The extender, NodeScore, eviction, `explain` and replay all ask this one core, so they cannot disagree. `cluster` holds
the state, `feasibility` says where a pod fits, `history` what it will use, and `scoring` where it goes.
"""
