"""NodeScore objects: how users divide nodes into pools and set their thresholds, and how other tools read our scores.

`Pools` gives the cluster its thresholds, and tells eviction which nodes are flagged. The daemon writes the status.
"""
