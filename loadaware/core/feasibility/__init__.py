"""Where kube-scheduler's own filters would let a pod go.

The scheduler applies these filters before it calls the extender. Eviction, `plan`, `explain`, observing and replay have
no scheduler to ask, so they all ask `check.Feasibility`, which reads the arrays of `core.cluster`. What it cannot check
it names. `benchmarks/scheduling/feasibility_agreement.py` compares it with the real scheduler.
"""
