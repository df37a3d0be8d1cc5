"""Runs recorded load through the real core, to show what loadaware would gain on it.

`record` makes a scenario from Prometheus. `simulation.py` steps through it under one policy, on a fixed cluster or with
a model of a node autoscaler. The benchmarks and `savings` are built on the same runs.
"""
