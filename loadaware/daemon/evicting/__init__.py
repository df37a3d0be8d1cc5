"""The job that carries out what `loadaware.eviction` plans.

`service` runs the `passes` and reports on them. Every write goes through the `enforcer`, which stores an eviction in
the ledger's ConfigMap before it sends it, so that no restart or second replica can exceed a cap.
"""
