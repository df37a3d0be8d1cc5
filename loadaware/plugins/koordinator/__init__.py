"""Koordinator's LoadAwareScheduling, for users who switch from it.

It keeps upstream's arguments, annotations and scores, and reads the watcher's windows in place of Koordinator's agent.
"""
