"""Whether a kubelet with the policy single-numa-node would admit a pod."""

from collections.abc import Sequence

import numpy as np

from loadaware.base.arrays import BoolArray
from loadaware.core.cluster.demand import Container
from loadaware.plugins.numa.resources import is_pinned_only_if_guaranteed, may_belong_to_no_zone
from loadaware.plugins.numa.zones import Zones


def fits(zones: Zones, containers: Sequence[Container], *, guaranteed: bool) -> BoolArray:
    """Each container needs one zone with all that it requests. Those that keep running use up the lowest such zone."""
    available = zones.available({resource for container in containers for resource in container.requests})
    admitted = np.ones(len(zones), bool)
    for container in containers:
        requests = {resource: amount for resource, amount in container.requests.items() if amount}
        # Such a pod's CPU and memory come from the shared pool, so a zone need only have some.
        needs = {
            resource: amount if guaranteed or not is_pinned_only_if_guaranteed(resource) else 0.0
            for resource, amount in requests.items()
        }
        suitable = np.ones((zones.table.width, len(zones)), bool)
        for resource, amount in needs.items():
            admitted &= zones.nodes.allocatable(resource) > 0
            enough = available[resource] >= amount
            if may_belong_to_no_zone(resource):
                enough |= np.isnan(available[resource]).all(axis=0)
            suitable &= enough
        admitted &= suitable.any(axis=0)
        if container.kind != "init" and len(containers) > 1:
            lowest = suitable & (suitable.cumsum(axis=0) == 1)
            for resource, amount in needs.items():
                available[resource] -= lowest * amount
    return admitted
