"""The long-running jobs: everything that talks to the API server, the scheduler or a reader.

A job does the I/O and leaves its decisions to the layers below. `wiring.py` hands each job what it needs, and `run.py`
starts and stops them. They share one event loop with the extender, so long work must be done in slices.
"""
