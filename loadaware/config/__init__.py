"""Reads and validates configuration: our own format, kube-scheduler's and clusternet's."""
