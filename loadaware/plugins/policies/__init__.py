"""Plugins that enforce a rule rather than weigh load: gangs, protection from preemption, and quotas for zones.

Upstream's versions run inside the scheduler. Ours have only an extender's verbs, which `daemon/extender/` serves: they
hold bind calls, veto preemptions, and edit a parked pod to have it tried again.
"""
