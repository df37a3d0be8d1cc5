"""A pod's soft preferences, as keyword arguments for `objects.pod` and `objects.deployment`."""

from loadaware.core.scoring.stock import HOSTNAME

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
CANDIDATE_FOR_DELETION = {"key": "DeletionCandidateOfClusterAutoscaler", "value": "1", "effect": "PreferNoSchedule"}


def spread_over(key, app):
    constraint = {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    return {"topologySpreadConstraints": [constraint | {"labelSelector": {"matchLabels": {"app": app}}}]}


def preferring(key, value):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    return {"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": term}]}}}


def near(app, key=HOSTNAME, kind="podAffinity", **term):
    term |= {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {kind: {PREFERRED: [{"weight": 100, "podAffinityTerm": term}]}}}


def apart_from(app):
    return near(app, kind="podAntiAffinity")


def service(app):
    spec = {"clusterIP": "None", "selector": {"app": app}}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": app, "namespace": "default"}, "spec": spec}
