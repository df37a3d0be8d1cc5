"""Sends new pods to the chart's second scheduler, since a managed cluster's own cannot be given an extender.

A mutating webhook sets `schedulerName`, but only while that scheduler is alive and only on pods that it can place.
The daemon keeps the webhook's certificate itself. `back_out.py` returns waiting pods to the default scheduler.
"""
