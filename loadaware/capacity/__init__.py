"""How many nodes each pool needs for its load, and the floor to hold for it. Pure policy, with no I/O.

A node autoscaler counts requests, so it removes the very nodes that we place pods onto. The daemon hands it this
package's answer as placeholder pods, and replay hands the same answer to its model of the autoscaler.
"""
