"""The reply to `prioritize`: integers that the scheduler adds, ten times over, to its own scores."""

from typing import Final

import numpy as np

from loadaware.base.arrays import BoolArray, FloatArray, IntArray, highest
from loadaware.config.model import ExtenderSettings
from loadaware.core.cluster.rows import BLANK_ROW
from loadaware.core.scoring.placer import Decision
from loadaware.core.scoring.preferences import POINTS_PER_SCORE
from loadaware.daemon.extender.protocol import HostScore

# A reply is shortened only if it has this many times the shortlist.
_WORTH_CUTTING: Final = 5


def host_scores(decision: Decision, names: list[str], settings: ExtenderSettings) -> list[HostScore]:
    """Our pick is alone at the top. Safe nodes lie just below it, so that any preference can still take the pod there.

    Nodes that are set aside lie lower than all preferences together can make up, and rejected ones get 0.
    """
    scores = np.zeros(len(names), int)
    scores[decision.scored] = _scores(decision, settings)
    scores[decision.offered.rows == BLANK_ROW] = 0
    listed = np.arange(len(names))
    if len(names) > settings.shortlist * _WORTH_CUTTING:
        # Only differences matter, and a host that is left out counts as 0. So the commonest score becomes 0.
        scores -= np.bincount(scores).argmax()
        listed = scores.nonzero()[0]
    # By name, since the scheduler would add up a host that is listed twice.
    by_name: dict[str, int] = {}
    for index, score in zip(listed.tolist(), scores[listed].tolist(), strict=True):
        by_name[names[index]] = max(score, by_name.get(names[index], score))
    return list(map(HostScore, by_name, by_name.values()))


def _scores(decision: Decision, settings: ExtenderSettings) -> IntArray:
    choice, total = decision.choice, decision.scores.total
    # A stock plugin of weight 1 is worth a tenth of our scale. Image locality has one beside those that we work out.
    weights = min(sum(decision.profile.spec.stock_weights.values()), 10_000)
    top = max(weights + 1, 10) * settings.scale // 10
    if choice.summed:
        behind = np.rint(highest(total[choice.eligible]) - total)
    else:
        # Under a scorer that packs, or states preferences itself, our pick need not be the scheduler's favourite.
        behind = np.maximum(choice.preferences.points - choice.preferences.points[choice.best], 0) / POINTS_PER_SCORE
        if (stated := decision.profile.stated_preferences(decision.scores)) is not None:
            behind = np.maximum(behind, stated[choice.best] - stated)
        behind += _grades(total, choice.eligible, settings.shortlist)
    scores: IntArray = np.maximum(top - np.ceil((settings.margin + behind) * settings.scale / 100), 1).astype(int)
    scores[~choice.eligible] = 1
    if (allowed := decision.profile.confine(decision.pod, decision.nodes, choice.best)) is not None:
        scores[~allowed] = 0
    scores[choice.best] = top
    return scores


def _grades(total: FloatArray, eligible: BoolArray, shortlist: int) -> IntArray:
    """0 for the best scores, then 1 and 2. More grades would outweigh one step of the scheduler's default spread."""
    ranked = np.sort(total[eligible])
    good, fair = min(len(ranked), shortlist) // 3, min(len(ranked) * 2 // 3, shortlist - 1)
    return 2 - ranked.take((-1 - fair, -1 - good)).searchsorted(total, "right")
