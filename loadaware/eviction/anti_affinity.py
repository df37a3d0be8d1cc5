"""Required pod anti-affinity, which works both ways: the pod's own terms, and other pods' terms against it."""

from collections.abc import Generator, Iterable, Sequence

from loadaware.cluster import wire
from loadaware.cluster.matching import selects
from loadaware.cluster.records import Pod
from loadaware.cluster.state import Cluster

# A node label and one of its values.
Domain = tuple[str, str]


def _terms(pod: Pod) -> Sequence[wire.PodTerm]:
    affinity = pod.constraints.affinity
    return (affinity and affinity.pod_anti_affinity and affinity.pod_anti_affinity.required) or ()


def _reaches(term: wire.PodTerm, home: str, namespace: str) -> bool:
    """We do not know namespaces' labels, so a selector on them is taken to match."""
    return term.namespace_selector is not None or namespace in (term.namespaces or (home,))


def _clashes(first: Pod, second: Pod) -> Iterable[str]:
    """The topology keys under which the two may not share a value."""
    for holder, other in ((first, second), (second, first)):
        for term in _terms(holder):
            if _reaches(term, holder.namespace, other.namespace) and selects(term.label_selector, other.labels):
                yield term.topology_key


class AntiAffinity:
    """Lives for one plan. The pods of one owner are taken to have the same terms."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._groups: list[tuple[Pod, dict[str, Pod]]] | None = None
        self._repelling: list[tuple[Pod, dict[str, Pod]]] = []

    def closed_to(self, pod: Pod, arrivals: Iterable[tuple[Pod, str]]) -> Generator[None, None, set[Domain]]:
        """Where the pod's replacement may not go, once `arrivals` are on their new nodes too."""
        cluster, terms = self._cluster, _terms(pod)
        if self._groups is None:
            self._groups = []
            for group in list(cluster.siblings.values()):
                if sample := next(iter(group.values()), None):
                    self._groups.append((sample, group))
                    if _terms(sample):
                        self._repelling.append((sample, group))
                yield
        closed = {domain for other, node in arrivals for domain in self._domains(pod, other, node)}
        for sample, group in self._groups if terms else self._repelling:
            reached = any(_reaches(term, pod.namespace, sample.namespace) for term in terms)
            if reached or any(_clashes(sample, pod)):
                for other in list(group.values()):
                    if other.uid != pod.uid and (row := cluster.row_of.get(other.uid)):
                        closed.update(self._domains(pod, other, cluster.rows.names[row]))
                    yield
            yield
        return closed

    def _domains(self, pod: Pod, other: Pod, node_name: str) -> list[Domain]:
        node = self._cluster.nodes.get(node_name)
        return [(key, node.labels[key]) for key in _clashes(pod, other) if node and key in node.labels]
