"""Finds the faults of a set-up that no single job can see: missing rights and CRDs, or a scheduler that never calls.

`loadaware doctor` runs these checks once, with or without a daemon. In the daemon, `service.py` repeats them, and
serves them together with every other job's findings.
"""
