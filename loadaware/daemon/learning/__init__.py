"""The job that feeds `core.history` with what `usage` reads: the present at every interval, and the past once."""
