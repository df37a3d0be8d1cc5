"""clusternet's plugins, with nodes in the place of its clusters.

`loadaware plan` runs them: the predictor says how many replicas each node has room for, and the assigners divide the
replicas among groups of nodes. They also let a clusternet configuration load unchanged.
"""
