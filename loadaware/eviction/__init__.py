"""Relieves hot nodes."""
