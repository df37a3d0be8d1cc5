"""What kube-scheduler does with a pod: finds the feasible nodes, and asks the extender or its own plugins for one."""

import numpy as np

from loadaware.base.arrays import IntArray
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.placer import Placer
from loadaware.core.scoring.preferences import Preferences
from loadaware.core.scoring.profile import Profile


class SimulatedScheduler:
    def __init__(self, placer: Placer, seed: int = 0, *, most_candidates: int | None = None) -> None:
        self._placer, self._cluster = placer, placer.cluster
        self._random = np.random.default_rng(seed)
        self._most_candidates = most_candidates

    def feasible(self, pod: Pod, rows: IntArray) -> IntArray:
        return rows[self._placer.feasibility.check(pod, Nodes(self._cluster, rows, self._cluster.clock())).feasible]

    def schedule(self, pod: Pod, profile: Profile, rows: IntArray, *, as_own_plugins: bool = False) -> str | None:
        """The pod's node among `rows`. With `as_own_plugins`, the profile is compiled in and no extender picks."""
        candidates = self._random.permutation(self.feasible(pod, rows))[: self._most_candidates]
        if not len(candidates):
            return None
        if as_own_plugins:
            offered = Nodes(self._cluster, candidates, self._cluster.clock(), profile.estimate(pod))
            return self._highest_sum(pod, profile, offered)
        decision = self._placer.propose(pod, profile, candidates)[1]
        self._placer.commit()
        return decision.node if decision else None

    def _highest_sum(self, pod: Pod, profile: Profile, offered: Nodes) -> str | None:
        """kube-scheduler adds up its plugins' weighted scores. A tie goes to chance: here, to the shuffled order."""
        passed = profile.filter(pod, offered).passed
        if not len(nodes := offered.subset(passed)):
            return None
        sums = profile.score(pod, nodes).total * sum(profile.spec.weights.values())
        sums += Preferences.of(pod, profile, offered, self._placer.stock).points[passed]
        return self._cluster.rows.names[nodes.rows.item(np.round(sums, 6).argmax())]
