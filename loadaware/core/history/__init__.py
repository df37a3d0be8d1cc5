"""What each workload has used, and what its next pod will therefore use.

`model.History` is the one entry: scoring, eviction and capacity ask it for estimates and forecasts. It does no I/O.
`daemon.learning` feeds it from the metrics source, and replay from a scenario.
"""
