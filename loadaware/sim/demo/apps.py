"""The simulated cluster's applications, and their pods."""

from dataclasses import dataclass
from typing import Final, NamedTuple

from loadaware.sim import objects
from loadaware.sim.objects import Manifest

_REVISION: Final = "7c9d5b6f4"


class App(NamedTuple):
    """Amounts are cores and GiB. As in real clusters, requests say little about use."""

    namespace: str
    name: str
    requests: tuple[float, float]
    use: tuple[float, float]

    def copy(self, number: int) -> "App":
        """A large cluster runs each application many times, in as many namespaces."""
        return self._replace(namespace=f"{self.namespace}-{number}") if number else self

    @property
    def workload(self) -> str:
        return f"{self.namespace}/Deployment/{self.name}"

    @property
    def replica_set(self) -> str:
        return f"{self.name}-{_REVISION}"


SERVICES: Final = (
    App("shop", "web", (1.0, 2.0), (0.45, 1.6)),
    App("shop", "checkout", (2.0, 4.0), (0.6, 1.8)),
    App("shop", "search", (1.0, 4.0), (1.5, 3.6)),
    App("shop", "cache", (0.5, 6.0), (0.3, 4.0)),
    App("data", "ingest", (0.5, 2.0), (1.2, 2.4)),
    App("data", "reports", (2.0, 4.0), (0.35, 1.5)),
    App("media", "thumbnails", (0.5, 1.0), (0.9, 1.2)),
)
# Piled onto one node, since it asks for so little.
HOG: Final = App("media", "transcoder", (0.5, 1.0), (2.4, 1.5))
# Its requests would fit on a third of the nodes that it needs.
UNDERSIZED: Final = App("shop", "search", (0.6, 2.0), (1.8, 2.0))
BURST: Final = App("batch", "render", (0.25, 1.0), (0.8, 0.9))


@dataclass(slots=True)
class SimulatedPod:
    app: App
    name: str
    created_at: float
    node: int | None = None
    started_at: float | None = None

    def manifest(self, node_name: str | None) -> Manifest:
        app = self.app
        manifest = objects.pod(
            self.name,
            *quantities(*app.requests).values(),
            namespace=app.namespace,
            node=node_name,
            running_since=self.started_at,
            labels={"app": app.name, "pod-template-hash": _REVISION},
            owner=("ReplicaSet", app.replica_set),
        )
        manifest["metadata"]["creationTimestamp"] = objects.timestamp(self.created_at)
        return manifest


def quantities(cores: float, gibibytes: float) -> dict[str, str]:
    return {"cpu": f"{cores * 1000:.0f}m", "memory": f"{gibibytes * 1024:.0f}Mi"}
