"""Scorers that use figures which another program reports: a NodeScore's status, or edge nodes' own endpoints.

Each fetches those in a background task, so neither needs the metrics source.
"""
