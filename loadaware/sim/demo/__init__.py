"""A cluster in memory, so that anyone can watch the real daemon at work without having one.

It stands in for what the daemon connects to: `api_server.py` for Kubernetes and `metrics.py` for the metrics source.
`cluster.py` keeps the two in step. `cli/demo.py` starts the daemon on them, and many tests do too.
"""
