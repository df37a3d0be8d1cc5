"""Polls a metrics source, and keeps each node's recent samples in rolling windows.

`poller.py` asks one of the `providers`, joins the series to nodes and publishes a snapshot. The daemon lays that out by
node; `server.py` serves it alone, in load-watcher's format. Nothing here knows of pods or of scheduling.
"""
