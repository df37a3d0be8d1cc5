"""Keeps the cluster state equal to the API server's, and wakes parked pods."""
