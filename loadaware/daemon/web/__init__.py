"""What people and their tools read: the JSON API, the status page and `/metrics`.

Nothing here changes the cluster. The API names every tenant's pods, so `readers.py` guards it. Replies over all nodes
are built in slices and take turns, since the extender waits on the same event loop.
"""
