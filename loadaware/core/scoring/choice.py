"""The pick. The nodes that are feasible, and that our filters let through, are narrowed down in stages:

    known -> safe -> staying -> preferred -> best score

Each stage is a function from the nodes that are left to those that go on, and none leaves the pod without a node. The
stage at which a node drops out is the reason why it lost.
"""

from dataclasses import dataclass
from enum import Enum
from typing import Final

import msgspec
import numpy as np

from loadaware.base.arrays import BoolArray, FloatArray, highest, share
from loadaware.core.cluster.leaving import is_leaving, leaving
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.rows import BLANK_ROW
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.preferences import POINTS_PER_SCORE, Preferences
from loadaware.core.scoring.profile import Profile, Scores, Verdict
from loadaware.core.scoring.spec import STOCK_WEIGHTS
from watcher.snapshot import CPU

# What load can overrule: the scheduler's plugins, and an autoscaler's plan to empty a node.
LEAVING: Final = "LeavingNode"
PREFERENCES: Final = (*STOCK_WEIGHTS, LEAVING)


class Stage(Enum):
    """In order. The value says why a node that drops out there has lost."""

    KNOWN = "we have not seen this node yet"
    SAFE = "at risk of overload"
    STAYING = "an autoscaler is removing it"
    PREFERRED = "the pod's preferences favour another node"
    BEST_SCORE = "it scored lower"


class Overruling(msgspec.Struct, frozen=True, gc=False):
    """Load kept a pod off the node that its preferences favoured."""

    node: str
    preferences: tuple[str, ...]
    reason: str

    def __str__(self) -> str:
        return f"load overruled {' and '.join(self.preferences)}, which favoured {self.node}: {self.reason}"


@dataclass(slots=True)
class Choice:
    """Arrays are over the nodes that were scored."""

    best: int
    # The nodes that were left after each stage but the last.
    left: tuple[BoolArray, BoolArray, BoolArray, BoolArray]
    safe: BoolArray
    preferences: Preferences
    # What the last two stages went by, the highest first.
    liking: FloatArray
    merit: FloatArray
    # Whether the preferences were added to the scores, so that a large enough difference in score beat any of them.
    summed: bool

    @property
    def eligible(self) -> BoolArray:
        """The nodes that a preference may take the pod to."""
        return self.left[2]

    def lost_at(self, index: int) -> Stage:
        return next((stage for stage, left in zip(Stage, self.left, strict=False) if not left[index]), Stage.BEST_SCORE)


def choose(pod: Pod, profile: Profile, nodes: Nodes, scores: Scores, preferences: Preferences) -> Choice:
    known = _known(nodes)
    safe = _safe(known, profile.at_risk(pod, nodes), scores.total)
    summed = profile.spec.load_first or not profile.scores_load or not np.count_nonzero(safe)
    admitted = known if summed else safe
    staying = _staying(admitted, safe, nodes)
    if summed:
        liking, merit = np.zeros(len(nodes)), scores.total + preferences.points / POINTS_PER_SCORE
    else:
        liking, merit = preferences.liking(profile.stated_preferences(scores)), scores.total
    preferred = _highest(staying, liking)
    best = _coolest(_highest(preferred, merit), nodes)
    return Choice(best, (known, admitted, staying, preferred), safe, preferences, liking, merit, summed)


def _known(nodes: Nodes) -> BoolArray:
    """Nothing can be held on a node that our watch has not shown yet."""
    known: BoolArray = nodes.rows != BLANK_ROW
    return known if np.count_nonzero(known) else ~known


def _safe(left: BoolArray, at_risk: BoolArray, score: FloatArray) -> BoolArray:
    """A node that the profile scores above every safe one counts as safe, so that a packing target of 90% holds."""
    safe = left & ~at_risk
    if 0 < np.count_nonzero(safe) < len(safe):
        safe |= left & (score > highest(score[safe]))
    return safe


def _staying(left: BoolArray, safe: BoolArray, nodes: Nodes) -> BoolArray:
    """A node that an autoscaler means to remove gets the pod only if no other node is safe."""
    if not nodes.cluster.any_node(is_leaving):
        return left
    staying = left & ~leaving(nodes)
    return staying if np.count_nonzero(staying & safe) else left


def _highest(left: BoolArray, values: FloatArray) -> BoolArray:
    tied: BoolArray = values == highest(values[left])
    return tied & left


def _coolest(left: BoolArray, nodes: Nodes) -> int:
    """Upstream's scores are whole numbers, so ties are common. The node with the least CPU load takes them."""
    tied = left.nonzero()[0]
    if len(tied) == 1:
        return tied.item(0)
    equals = nodes.subset(tied)
    return tied.item(share(equals.used(CPU), equals.allocatable(CPU), otherwise=np.inf).argmin())


def overruling(
    profile: Profile, offered: Nodes, verdict: Verdict, scored: BoolArray, preferences: Preferences, choice: Choice
) -> Overruling | None:
    """The node that the pod would have preferred to our pick, if it lost for its load. Arrays are over `offered`."""
    liking, picked = preferences.ahead_of_load, scored.nonzero()[0].item(choice.best)
    going = leaving(offered) if offered.cluster.any_node(is_leaving) else None
    if going is not None:
        # To stay off a leaving node counts for more than all that the scheduler adds.
        liking = liking - going * (np.ptp(liking) + 1)
    if not profile.scores_load or liking.item(picked) == highest(liking):
        return None

    by_load = [rejected for rejected in verdict.rejected if profile.goes_by_load(rejected.plugin)]
    lost_to_load = np.zeros(len(offered), bool)
    lost_to_load[scored] = choice.summed or ~choice.safe
    for rejected in by_load:
        lost_to_load |= rejected.mask
    lost_to_load &= (offered.rows != BLANK_ROW) & (liking > liking[picked])
    if not np.count_nonzero(lost_to_load):
        return None

    favoured = int(_highest(lost_to_load, liking).argmax())
    names = preferences.favouring(favoured, picked)
    if going is not None and going[picked] > going[favoured]:
        names.append(LEAVING)
    reason = next((f"{rejected.plugin}: {rejected.reason}" for rejected in by_load if rejected.mask[favoured]), None)
    if reason is None:
        reason = "loadFirst is set" if choice.safe[np.count_nonzero(scored[:favoured])] else "it is at risk of overload"
    return Overruling(offered.cluster.rows.names[offered.rows[favoured]], tuple(names), reason)
