"""One simulated cluster, so that the real core can run where there is no real cluster.

`demo` puts the whole daemon on it, `replay` runs recorded load through it, and `savings` searches over replays. The
tests and benchmarks build their objects here too.
"""
