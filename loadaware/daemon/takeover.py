"""Moves scheduling to this replica when the daemon beside the leading scheduler is dead or hung.

Schedulers elect their leader without regard to their daemons. A daemon whose scheduler leads always holds, or asks
for, the daemons' own Lease. So if no daemon on the leading scheduler's host does, that scheduler is placing pods blind.
A healthy replica then writes a stand-in holder into the schedulers' Lease. The leader fails to renew it and exits, and
the standby takes over when the stand-in's term ends.
"""

import asyncio
import math
import socket
import time
from collections.abc import Iterable, Set
from typing import Final

import msgspec

from loadaware.base.findings import Finding, listing
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.lease import Leadership, host_of
from loadaware.config.model import Configuration
from loadaware.core.cluster.state import Cluster
from loadaware.daemon.job import Job
from loadaware.daemon.listeners import plan_listeners
from loadaware.daemon.steering.second_scheduler import STAND_IN, SecondScheduler
from loadaware.daemon.watching.sync import ClusterSync

# Reads of the daemons' Lease, 1.5 s apart by default. Fewer would take a slow API call for a dead daemon.
_SILENT_ROUNDS: Final = 4
# Of the Lease's duration: 12 s by default. That outlasts the 10 s for which the old leader tries to renew, and leaves
# the standby ahead of the old leader's restarted container.
_STAND_IN_TERM: Final = 0.8
# For this long a takeover is reported, and not tried again on a scheduler that has won the Lease straight back.
_REMEMBER_SECONDS: Final = 600


class Takeover(Job):
    def __init__(
        self,
        settings: Configuration,
        scheduler: SecondScheduler,
        leadership: Leadership,
        sync: ClusterSync,
        cluster: Cluster,
        kube: KubeApi,
    ) -> None:
        self._scheduler, self._leadership = scheduler, leadership
        self._sync, self._cluster, self._kube = sync, cluster, kube
        self._host = socket.gethostname()
        self._leader, self._silent_rounds, self._already_tried = "", 0, False
        self._due = asyncio.Event()
        self._last: tuple[float, Finding] | None = None
        # A scheduler that can call us from elsewhere need have no daemon beside it.
        extenders = [listener for listener in plan_listeners(settings) if listener.extender_routes]
        if extenders and all(listener.is_loopback for listener in extenders):
            leadership.on_round.append(self._note_round)

    def findings(self) -> Iterable[Finding]:
        return [self._last[1]] if self._last and time.monotonic() - self._last[0] < _REMEMBER_SECONDS else []

    def _note_round(self, live_hosts: Set[str]) -> None:
        leader = host_of(self._scheduler.holder)
        if leader and leader != self._leader:
            self._leader, self._silent_rounds, self._already_tried = leader, 0, False
        if leader == self._host and live_hosts != {leader}:
            # Claiming the daemons' Lease shows the others that we live, even while there is no pod to place.
            self._leadership.note_scheduler_call()
        if leader in (*live_hosts, self._host) or not (leader and self._scheduler.leading):
            self._silent_rounds = 0
        else:
            self._silent_rounds += 1
            if self._silent_rounds >= _SILENT_ROUNDS and not (self._already_tried and self.findings()):
                self._due.set()

    async def run(self) -> None:
        while await self._due.wait():
            if self._is_healthy():
                await self._unseat(self._leader)
            self._due.clear()

    def _is_healthy(self) -> bool:
        """Our pod is not ready while its scheduler is down, and a blind scheduler is better than none."""
        own = (pod for pod in self._cluster.pods.values() if pod.name == self._host)
        return self._sync.ready and all(pod.ready for pod in own if pod.namespace == self._scheduler.namespace)

    async def _unseat(self, leader: str) -> None:
        name = listing([leader])
        message = f"the daemon beside the leading scheduler in {name} stopped answering"
        try:
            lease = msgspec.json.decode(await self._kube.request("GET", self._scheduler.lease_path))
            term = lease["spec"]
            if host_of(term.get("holderIdentity", "")) != leader:
                return
            seconds = math.ceil(term.get("leaseDurationSeconds", 1) * _STAND_IN_TERM)
            term |= {"holderIdentity": STAND_IN, "leaseDurationSeconds": seconds}
            await self._kube.request("PUT", self._scheduler.lease_path, body=lease)
        except (KubeError, msgspec.DecodeError) as error:
            # The next round tries again, which also mends a conflict with the leader's own renewal.
            message += f", and its Lease cannot be taken: {error}"
            fix = f"Delete the pod {name}, and grant the daemon get and update on the schedulers' Lease"
        else:
            self._already_tried = True
            message += ", so its Lease was taken for a standby"
            fix = f"Read the log of the loadaware container in {name}, with --previous if it has restarted"
        self._last = (time.monotonic(), Finding("scheduler", False, message, fix, "takeover"))
