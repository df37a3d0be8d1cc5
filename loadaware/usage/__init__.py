"""Reads what pods use, from cAdvisor's series in Prometheus or else from metrics-server.

The daemon has one `meter.PodMeter`, which history, eviction and `explain` share. `queries` holds the PromQL, which
`record` uses too. What nodes use is read by the `watcher` package, and `core.history` keeps what is read here.
"""
