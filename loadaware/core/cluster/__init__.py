"""The cluster as scoring sees it: nodes, pods, their load, and the load that is still to come.

Each node has a row, and all that is known of nodes is kept in arrays by row, so that a plugin judges 5,000 of them in
one step. The daemon's watches, or a simulation, write to `state.Cluster`; plugins read it through `view.Nodes`.
"""
