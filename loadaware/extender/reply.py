"""Turns a decision into the integers that the scheduler adds to its own scores."""

import numpy as np

from loadaware.config.model import ExtenderSettings
from loadaware.extender.protocol import HostScore
from loadaware.scoring.placer import Decision
from loadaware.scoring.stock import has_unforeseen_preferences


def host_scores(decision: Decision, names: list[str], settings: ExtenderSettings) -> list[HostScore]:
    """The winner gets the top of the scale. The others lie below it by the margin plus their distance from the best.

    Only differences matter to the scheduler. Starting from the top leaves the most room above 0, which is what
    rejected nodes get, so that one round trip can do the work of `filter` too.
    """
    nodes, total = decision.nodes, decision.scores.total
    listed = np.arange(len(nodes))
    if len(nodes) > settings.shortlist and not has_unforeseen_preferences(decision.pod):
        standing = decision.standing.copy()
        standing[decision.best] = np.inf
        listed = np.argpartition(standing, -settings.shortlist)[-settings.shortlist :]

    points = (total[listed] + (100 - settings.margin - total.max())) * (settings.scale / 100)
    points = np.clip(np.rint(points), 1, settings.scale - 1).astype(int)
    if (allowed := decision.profile.confine(decision.pod, nodes, decision.best)) is not None:
        points[~allowed[listed]] = 0
    points[listed == decision.best] = settings.scale
    # The scheduler would add up a host that is listed twice. Nodes that we have not heard of have no name here.
    by_name = dict(zip(nodes.subset(listed).names(), points.tolist(), strict=True))
    by_name.pop("", None)
    if len(names) <= settings.shortlist:
        by_name = dict.fromkeys(names, 0) | by_name
    return list(map(HostScore, by_name, by_name.values()))
