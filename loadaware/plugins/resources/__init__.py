"""Scorers that read requests and sizes, and no load.

When we pick the node, kube-scheduler's own scorers have no say. A profile that wants them enables these, which give the
same scores from the sums that `core.cluster` keeps.
"""
