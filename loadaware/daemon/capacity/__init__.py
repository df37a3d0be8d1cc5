"""Tells the node autoscaler how many nodes each pool needs.

`loadaware.capacity` works out the floors. `service.py` runs it and shows the result, and `placeholders.py` holds each
floor as a Deployment of idle pods, one to a node: an autoscaler adds a node for each that waits, and removes no node
whose placeholder has nowhere else to go.
"""
