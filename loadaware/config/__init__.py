"""Turns a file into one validated `Config`, for every command.

The file may be ours, kube-scheduler's or clusternet's, so that users can switch without rewriting it. `loader.py` is
the way in, and `placer.py` builds the scoring core from the result.
"""
