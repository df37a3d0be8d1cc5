"""What a plugin is. It overrides only the methods that it needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Final, Generic, Protocol, TypeVar

from loadaware.base.arrays import BoolArray, FloatArray, IntArray
from loadaware.base.findings import Finding
from loadaware.base.settings import Settings
from loadaware.core.cluster.holds import Estimate
from loadaware.core.cluster.mirror import Store
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.view import Nodes
from loadaware.core.history.model import History

# Extension points as configuration files spell them, in the order in which they run, and the method behind each.
POINTS: Final = {
    "preFilter": "pre_filter",
    "filter": "filter",
    "postFilter": "post_filter",
    "prePredict": "pre_predict",
    "predict": "predict",
    "preScore": "pre_score",
    "score": "score",
    "preAssign": "pre_assign",
    "assign": "assign",
    "reserve": "reserve",
    "permit": "permit",
    "preBind": "pre_bind",
    "bind": "bind",
    "postBind": "post_bind",
}


class Refuse(Exception):
    """A deliberate "no" for the pod as a whole, from `pre_filter`, `permit`, `pre_bind` or `bind`."""


@dataclass(frozen=True, slots=True)
class Rejection:
    """Nodes that a filter turns down. Keep per-node figures out of `reason`: the scheduler counts reasons by text."""

    mask: BoolArray
    reason: str
    # With a severity the rejection is soft: when no node is left, the least severe one is admitted after all.
    severity: FloatArray | None = None


@dataclass(frozen=True)
class Division:
    """What `assign` is asked: replicas to divide among groups of nodes, listed best first."""

    wanted: int
    groups: tuple[str, ...]
    current: IntArray
    room: IntArray
    # Only if the user gave static weights.
    weights: IntArray | None = None


@dataclass(frozen=True)
class Context:
    cluster: Cluster
    history: History
    # The overload thresholds of extra signals, by name.
    signal_thresholds: Mapping[str, float] = field(default_factory=dict)
    # The major and minor version of the kube-scheduler that we serve, if it is known.
    scheduler_version: tuple[int, int] | None = None


class Host(Protocol):
    """The daemon, as a plugin's background task sees it."""

    @property
    def namespace(self) -> str: ...

    async def watch(self, path: str, store: Store[Any], params: Mapping[str, str] | None = None) -> None:
        """Keep `store` equal to the API server's collection at `path`. Never returns, and survives every fault."""

    async def request(
        self, method: str, path: str, *, body: object = None, content_type: str = "application/json"
    ) -> bytes:
        """One call to the API server."""

    def wake(self, pod: Pod) -> None:
        """Make the scheduler try a parked pod again soon."""


Args = TypeVar("Args", bound=Settings)


class Plugin(Generic[Args]):
    """Synchronous methods take arrays over nodes and return arrays: no I/O, no clock, no loop over nodes."""

    # The model of `pluginConfig[].args`.
    arguments: ClassVar[type[Settings]] = Settings
    # Points that configurations may list for this plugin although it needs no method there.
    also_at: ClassVar[tuple[str, ...]] = ()
    needs_history: ClassVar[bool] = False
    needs_metrics: ClassVar[bool] = True
    # Whether `score` is a preference of the pod's owner. It then counts beside the scheduler's, ahead of load.
    states_preferences: ClassVar[bool] = False
    # Whether `score` has nothing to add to the scheduler's own plugins while the metrics source is down.
    scores_only_load: ClassVar[bool] = False

    def __init__(self, args: Args, context: Context) -> None:
        """Does no I/O, since `check-config` and `replay` build plugins too."""
        self.args = args
        self.context = context
        # The profile sets these: the name under which the plugin is enabled, and the scheduler that it serves.
        self.name = type(self).__name__
        self.scheduler_name: str | None = None

    @classmethod
    def implements(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(Plugin, method)

    @property
    def strict(self) -> bool:
        """Whether `filter` makes rejections that are not soft. The scheduler must then offer every node."""
        return True

    def usage_threshold(self, resource: str) -> float | None:
        """The percentage of a node's CPU or memory up to which `filter` admits pods. None for the node's threshold."""
        return 100

    async def run(self, host: Host) -> None:
        """Background work that feeds the plugin, for as long as a profile enables it."""

    async def probe_inputs(self) -> None:
        """For `doctor`, which does not call `run`: try once whatever that reads from outside the cluster's API."""

    def input_findings(self) -> Iterable[Finding]:
        """What is wrong with the plugin's own inputs, for `doctor` and the status page."""
        return ()

    def estimate(self, pod: Pod) -> Estimate | None:
        """What the pod will use. A profile holds the first estimate that it gets, asking its scorers first."""
        return None

    def placed(self, pod: Pod, row: int) -> None:
        """Any pod has begun to count on a node. For plugins that keep sums of their own."""

    def removed(self, pod: Pod, row: int) -> None:
        """Undoes `placed`."""

    def supposed(self, pod: Pod, row: int, sign: int) -> None:
        """In a what-if the pod has come (1) or gone (-1). Change only sums: the opposite call follows at once."""

    def pre_filter(self, pod: Pod, nodes: Nodes) -> None:
        """Raise `Refuse` to reject every node."""

    def filter(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        return ()

    def post_filter(self, pod: Pod, nodes: Nodes) -> None:
        """Our filters have left no node."""

    def pre_predict(self, pod: Pod, nodes: Nodes) -> None:
        """Before `predict`."""

    def predict(self, pod: Pod, nodes: Nodes) -> FloatArray | None:
        """How many more such pods each node has room for; NaN where that cannot be told."""
        return None

    def pre_score(self, pod: Pod, nodes: Nodes) -> None:
        """Before `score`, with the nodes that passed."""

    def score(self, pod: Pod, nodes: Nodes) -> FloatArray | None:
        """0-100 for each node, fractions allowed; None to abstain, which counts as 0 everywhere."""
        return None

    def at_risk(self, pod: Pod, nodes: Nodes) -> BoolArray | None:
        """After `score`: where load should overrule the pod's preferences. With None, where it would be hot."""
        return None

    def packs(self, pod: Pod, nodes: Nodes) -> BoolArray | None:
        """For a scorer that packs: the only nodes among which the default spread over hosts should count."""
        return None

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str] | None:
        """For `explain` only: one short reason for each node's score."""
        return None

    def confine(self, pod: Pod, nodes: Nodes, best: int) -> BoolArray | None:
        """The nodes that the scheduler may prefer to our pick, `best`. None for all."""
        return None

    def pre_assign(self, pod: Pod, division: Division) -> None:
        """Before `assign`."""

    def assign(self, pod: Pod, division: Division) -> IntArray | None:
        """Replicas for each group; None leaves it to the next plugin."""
        return None

    def reserve(self, pod: Pod, node: str) -> None:
        """We have picked this node for the pod."""

    def unreserve(self, pod: Pod, node: str) -> None:
        """The pod went elsewhere, or nowhere."""

    async def permit(self, pod: Pod, node: str) -> None:
        """In the bind verb. May wait; raise `Refuse` to send the pod back."""

    async def pre_bind(self, pod: Pod, node: str) -> None:
        """In the bind verb, once every permit is given."""

    async def bind(self, pod: Pod, node: str) -> bool:
        """True if the plugin has bound the pod itself."""
        return False

    async def post_bind(self, pod: Pod, node: str) -> None:
        """The pod is bound."""

    def preempt(self, pod: Pod, victims: Mapping[str, list[Pod | None]], now: float) -> Iterable[str]:
        """The nodes on which `pod` may not preempt the listed victims. None is a victim that we do not know."""
        return ()
