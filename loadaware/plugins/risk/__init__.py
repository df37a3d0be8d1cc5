"""loadaware's own defaults.

The Overload filter reads the newest sample, so it sees a spike at once. The OverloadRisk scorer looks hours ahead, with
the forecasts of `core.history`. Both take their thresholds from `core.cluster.hot`.
"""
