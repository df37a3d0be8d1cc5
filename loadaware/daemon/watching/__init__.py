"""Keeps the core's picture of the cluster current, through every fault of the API server.

An informer lists one kind and then follows its watch. `sync.py` feeds nodes, pods and load into the core; other jobs
ask `Watches` for the kinds that they need, which also reports on the health of all.
"""
