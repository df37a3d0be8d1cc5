"""When the scheduler makes the choice, and among which nodes.

`filter` usually answers with our pick alone. Where we have nothing to go by, or cannot work out what the pod's owner or
the operator prefers, it answers with several, and the scheduler's plugins choose. The hold follows the binding.
"""

from itertools import islice
from typing import Final, NamedTuple

import numpy as np

from loadaware.base.arrays import BoolArray, highest, lowest
from loadaware.core.cluster.matching import pod_preferences, selects
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.rows import BLANK_ROW
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.view import Nodes
from loadaware.core.feasibility.related import Services
from loadaware.core.scoring.placer import Decision
from loadaware.core.scoring.stock import MOST_GROUPS, MOST_PREFERENCES, SPREAD_BY_DEFAULT, node_preferences, soft_spread
from watcher.snapshot import CPU

# Where scores and preferences are added up, one preference is worth this much score at the scheduler's usual weight.
_WORTH_OF_A_PREFERENCE: Final = 20
# ImageLocality gives no points below this many bytes.
_LEAST_IMAGE_BYTES: Final = 23 * 2**20


class Handover(NamedTuple):
    # Over the nodes that were offered.
    nodes: BoolArray
    reason: str


def handover(decision: Decision, services: Services) -> Handover | None:
    """None if our pick is the answer."""
    profile, choice, scores = decision.profile, decision.choice, decision.scores
    if len(decision.offered) == 1:
        return None
    everything = None
    if profile.reads_load and profile.scores_only_load and _metrics_are_down(decision):
        reason, everything = "no node has fresh metrics", decision.verdict.allowed
    elif decision.row == BLANK_ROW:
        reason, everything = "we have not seen these nodes yet", decision.verdict.passed
    elif not profile.scores_load and lowest(scores.total) == highest(scores.total):
        reason, everything = "our scores do not tell the nodes apart", decision.verdict.passed
    elif not (reason := profile.spec.unknown_preference or _unknown_preference(decision, services)):
        return None

    open_nodes = np.ones(len(decision.nodes), bool)
    if everything is None:
        open_nodes &= choice.eligible
        if choice.summed:
            open_nodes &= choice.merit >= choice.merit[choice.best] - _WORTH_OF_A_PREFERENCE
    # The scheduler knows nothing of the preferences and rules that our own plugins stand for.
    if (stated := profile.stated_preferences(scores)) is not None:
        open_nodes &= stated >= stated[choice.best]
    if (confined := profile.confine(decision.pod, decision.nodes, choice.best)) is not None:
        open_nodes &= confined
    open_nodes[choice.best] = True
    if everything is not None and open_nodes.all():
        return Handover(everything, reason)
    nodes = np.zeros(len(decision.offered), bool)
    nodes[decision.scored] = open_nodes
    return Handover(nodes, reason) if np.count_nonzero(nodes) > 1 else None


def may_be_spread_by_service(pod: Pod) -> bool:
    """Under a controller that the scheduler spreads by, a Service's selector adds nothing to the controller's."""
    return bool(pod.labels) and not pod.constraints.spread and not (pod.owner and pod.owner.kind in SPREAD_BY_DEFAULT)


def _metrics_are_down(decision: Decision) -> bool:
    cluster = decision.nodes.cluster
    # Our pick's own sample nearly always settles it, and reading one cell is ten times quicker.
    age = decision.nodes.now - cluster.load.signals[CPU].sampled_at.values.item(decision.row)
    return abs(age) > cluster.load.stale_after and not Nodes.all(cluster).fresh().any()


def _unknown_preference(decision: Decision, services: Services) -> str:
    """Why the scheduler's plugins may favour another node than we expect. Empty if there is no such reason."""
    pod, cluster = decision.pod, decision.nodes.cluster
    terms = [term for _, term in pod_preferences(pod)]
    if any(term.namespace_selector is not None for term in terms):
        return "the pod's affinity has a namespace selector"
    if _matters_to_other_namespaces(pod, cluster):
        return "the affinity of pods in other namespaces may select the pod"
    if node_preferences(pod) is None:
        return "the pod has too many preferred node affinity terms"
    if terms or soft_spread(pod):
        namespaces = {pod.namespace}.union(*(term.namespaces or () for term in terms))
        label_sets = sum(len(cluster.index.labels.groups(namespace)) for namespace in namespaces)
        if len(namespaces) > MOST_PREFERENCES or label_sets > MOST_GROUPS:
            return "there are too many kinds of pods to match the pod's selectors against"
    if _has_too_many_neighbours(pod, cluster, len(terms)):
        return "too many pods in the namespace have an affinity to others"
    if pod.constraints.resource_claims:
        return "the pod claims devices"
    if may_be_spread_by_service(pod) and _shares_a_service(pod, cluster, services):
        return "the scheduler spreads the pods of a Service"
    if _image_is_elsewhere(decision):
        return "other nodes already have the pod's large image"
    return ""


def _matters_to_other_namespaces(pod: Pod, cluster: Cluster) -> bool:
    # Every tenant's pods pay for this search, so it is short.
    terms = (group.trait for group in islice(cluster.index.foreign_preferences.groups(None), MOST_PREFERENCES))
    return any(
        (term.namespace_selector is not None or pod.namespace in (term.namespaces or ()))
        and selects(term.label_selector, pod.labels)
        for term in terms
    )


def _has_too_many_neighbours(pod: Pod, cluster: Cluster, own_terms: int) -> bool:
    groups, room = cluster.index.preferences.groups(pod.namespace), MOST_PREFERENCES - own_terms
    if len(groups) <= room:
        return False
    return (
        len(groups) > MOST_GROUPS or sum(selects(group.trait[1].label_selector, pod.labels) for group in groups) > room
    )


def _shares_a_service(pod: Pod, cluster: Cluster, services: Services) -> bool:
    """Whether the Services that select the pod all select some placed pod, too."""
    selectors, placed = services.selectors(pod.namespace), cluster.index.labels.groups(pod.namespace)
    if len(selectors) > MOST_GROUPS:
        return True
    merged = {label for selector in selectors if selector.items() <= pod.labels.items() for label in selector.items()}
    return bool(merged) and (len(placed) > MOST_GROUPS or any(merged <= group.trait.items() for group in placed))


def _image_is_elsewhere(decision: Decision) -> bool:
    """Whether our pick lacks an image that earns another safe node points. ImageLocality weighs an image by

    size * nodes with the image / all nodes
    """
    cluster = decision.nodes.cluster
    for image in decision.pod.images:
        sizes = cluster.nodes_with_image.get(image)
        if not sizes or decision.row in sizes:
            continue
        if next(iter(sizes.values())) * len(sizes) / len(cluster.nodes) > _LEAST_IMAGE_BYTES:
            eligible = decision.nodes.rows[decision.choice.eligible].tolist()
            if not sizes.keys().isdisjoint(eligible):
                return True
    return False
