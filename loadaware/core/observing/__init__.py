"""What other schedulers' placements cost, and what we would have picked.

It lets a user see the gain before any pod is steered. `daemon/observing.py` shows `audit.Audit` each binding, the audit
asks the scoring core for its own pick, and `report.py` is what the API, the command and the page show of the result.
"""
