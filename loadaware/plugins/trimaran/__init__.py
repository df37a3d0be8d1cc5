"""Trimaran's scorers, for users who switch from scheduler-plugins.

On fresh data they give upstream's scores, rounding included, so that nobody has to retune. Unlike upstream's, they
count holds, and judge a node without metrics by its requests.
"""
