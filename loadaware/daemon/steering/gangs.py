"""What the webhook does to the members of a PodGroup, so that a gang starts whole while other pods never wait for us.

The second scheduler hands us only the bindings of pods that have the marker resource, and this adds it to each member.
A member that the default scheduler got would start alone. So the API server refuses new members while no daemon
answers, and they are steered even when our scheduler is down, or would leave an ordinary pod like them alone.
"""

from typing import Final

from loadaware.core.cluster import wire
from loadaware.core.cluster.records import DEFAULT_SCHEDULER, pod_record
from loadaware.core.feasibility.check import BIND_MARKER
from loadaware.core.scoring.placer import Placer
from loadaware.daemon.steering.rules import is_exempt

# For namespaces that are steered, and for any other, whose pods may name our scheduler themselves.
STEER_ROUTE: Final = "/gang/steer"
MARK_ROUTE: Final = "/gang/mark"


class GangAdmission:
    def __init__(self, steer_to: str, placer: Placer) -> None:
        self._steer_to, self._placer = steer_to, placer

    def steers(self, member: wire.PodObject) -> bool:
        pod = pod_record(member)
        ordinary = pod.scheduler_name == DEFAULT_SCHEDULER and not (pod.node_name or is_exempt(pod))
        return ordinary and self._has_coscheduling(self._steer_to)

    def marker_patch(self, member: wire.PodObject) -> list[dict[str, object]]:
        if not (member.spec.containers and self._has_coscheduling(member.spec.scheduler_name)):
            return []
        resources, path = member.spec.containers[0].resources, "/spec/containers/0/resources/limits"
        limits = (resources and resources.limits) or {}
        return [{"op": "add", "path": path, "value": limits | {BIND_MARKER: "0"}}]

    def _has_coscheduling(self, scheduler_name: str) -> bool:
        profiles = self._placer.profiles
        profile = profiles.get(scheduler_name) or (profiles.get(None) if scheduler_name == self._steer_to else None)
        return profile is not None and "Coscheduling" in profile.plugins
