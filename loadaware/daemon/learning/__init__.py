"""Feeds `core.history` with what `usage` reads, and keeps it across restarts.

`service` is the job. On the leader it runs `learner`, which reads the source. `checkpoints` stores what was learned,
and passes it to the other replicas.
"""
