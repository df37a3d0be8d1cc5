"""What the enabled features need of the API server, and whether it is there and allowed."""

from collections.abc import Iterator
from typing import Final, NamedTuple

import msgspec

from loadaware.base.findings import Finding
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.decoding import decode
from loadaware.base.kube.errors import KubeError
from loadaware.config.loader import Config
from loadaware.config.profiles import binds
from loadaware.core.nodescore.objects import API_VERSION
from loadaware.core.scoring.placer import Placer
from loadaware.daemon.capacity.placeholders import SERVICE_ACCOUNT
from loadaware.daemon.learning.checkpoints import secret_names
from loadaware.daemon.listeners import plan_listeners, serves_extender

_REVIEWS: Final = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_TIMEOUT: Final = 10.0
_NODE_SCORES: Final = API_VERSION.partition("/")[0]
_FOLLOW: Final = "list watch"
# The API group and resource that a plugin watches.
_PLUGIN_READS: Final = {
    "Coscheduling": ("scheduling.x-k8s.io", "podgroups"),
    "NodeResourceTopologyMatch": ("topology.node.k8s.io", "noderesourcetopologies"),
    "PreemptionToleration": ("scheduling.k8s.io", "priorityclasses"),
    "WorkloadPolicy": ("kosmos.io", "workloadpolicies"),
    "LeafNodeWorkloadPolicy": ("kosmos.io", "workloadpolicies"),
}
_CONSTRAINTS_READ: Final = (
    ("", "namespaces"),
    ("", "persistentvolumeclaims"),
    ("", "persistentvolumes"),
    ("", "services"),
    ("storage.k8s.io", "csinodes"),
)
_PLAN_READS: Final = (
    ("", "limitranges"),
    ("", "resourcequotas"),
    ("node.k8s.io", "runtimeclasses"),
    ("storage.k8s.io", "storageclasses"),
)
# The group that a plugin reads if its usual one is not installed.
_OLDER_GROUPS: Final = {"scheduling.x-k8s.io": "scheduling.sigs.k8s.io"}


class Need(NamedTuple):
    """One RBAC rule. With no namespace it is cluster-wide, and with no name it covers every object."""

    feature: str
    verbs: str
    group: str
    resource: str
    namespace: str = ""
    name: str = ""


class _Verdict(msgspec.Struct):
    allowed: bool


class _Review(msgspec.Struct):
    status: _Verdict


class _Named(msgspec.Struct):
    name: str


class _Discovery(msgspec.Struct):
    groups: list[_Named] = []
    resources: list[_Named] = []


def _steers(config: Config) -> bool:
    return serves_extender(config.settings) and not config.settings.extender.shadow


def needs(config: Config, placer: Placer, namespace: str) -> list[Need]:
    return list(dict.fromkeys([*_core_needs(config, namespace), *_plugin_needs(config, placer, namespace)]))


def _core_needs(config: Config, namespace: str) -> Iterator[Need]:
    settings = config.settings
    source, eviction, history = settings.metric_provider.type, settings.eviction, settings.history
    steers = _steers(config)
    mode = eviction.mode if config.serves_node_scores else "off"
    yield from (Need("scoring", _FOLLOW, "", resource) for resource in ("nodes", "pods"))
    for group, resource in _CONSTRAINTS_READ:
        yield Need("judging where pods fit", _FOLLOW, group, resource)
    yield from (Need("plan", "list", group, resource) for group, resource in _PLAN_READS)
    if config.reads_metrics and source == "KubernetesMetricsServer":
        yield Need("node metrics", "list", "metrics.k8s.io", "nodes")
    learns = config.needs_history and history.enabled
    if (source != "Prometheus" and (learns or mode != "off")) or (learns and history.source == "metrics-server"):
        yield Need("pods' use", "list", "metrics.k8s.io", "pods")
    for name in secret_names(settings.leader_election.lease_name) if learns else ():
        yield Need("history's checkpoint", "get patch", "", "secrets", namespace, name)
    if config.serves_node_scores:
        yield Need("NodeScores", f"{_FOLLOW} create", _NODE_SCORES, "nodescores", namespace)
        yield Need("NodeScores", "update", _NODE_SCORES, "nodescores/status", namespace)
    if not plan_listeners(settings)[0].is_loopback:
        yield Need("checking the API's readers", "create", "authentication.k8s.io", "tokenreviews")
        yield Need("checking the API's readers", "create", "authorization.k8s.io", "subjectaccessreviews")
    leases = ("coordination.k8s.io", "leases", namespace)
    if settings.leader_election.enabled:
        yield Need("leader election", "create", *leases)
        yield Need("leader election", "get patch", *leases, settings.leader_election.lease_name)
    if lease := settings.second_scheduler.lease_name:
        yield Need("the second scheduler's Lease", _FOLLOW, *leases, lease)
        if settings.leader_election.enabled:
            yield Need("taking over from a dead replica", "get update", *leases, lease)
        if settings.extender.yield_to_default_scheduler and steers:
            yield Need("waking pods that have yielded", "patch", "", "pods/status")
    if (webhook := settings.webhook).listen:
        configurations = ("admissionregistration.k8s.io", "mutatingwebhookconfigurations")
        yield Need("the webhook", f"get {_FOLLOW} patch", *configurations, name=webhook.name)
        verbs = f"get {_FOLLOW} patch" if webhook.issue_certificate else f"get {_FOLLOW}"
        yield Need("the webhook", verbs, "", "secrets", namespace, webhook.secret)
    if settings.telemetry.decision_events_per_minute and steers:
        yield Need("Events on placed pods", "create", "", "events")
    if config.serves_node_scores and settings.capacity.mode == "enforce":
        yield Need("the floor", "list create patch delete", "apps", "deployments", namespace)
        yield Need("the floor", "get", "", "serviceaccounts", namespace, SERVICE_ACCOUNT)
    if mode != "off":
        yield Need("eviction", _FOLLOW, "policy", "poddisruptionbudgets")
        yield Need("eviction", _FOLLOW, "", "configmaps", namespace, eviction.ledger_name)
    if mode == "enforce":
        yield from (Need("eviction", "create", "", resource) for resource in ("pods/eviction", "events"))
        yield Need("Events on an evicted pod's Deployment", "get", "apps", "replicasets")
        yield Need("eviction", "create", "", "configmaps", namespace)
        yield Need("eviction", "get update", "", "configmaps", namespace, eviction.ledger_name)
        if eviction.taint:
            yield Need("eviction's taint", "get patch", "", "nodes")


def _plugin_needs(config: Config, placer: Placer, namespace: str) -> Iterator[Need]:
    steers = _steers(config)
    for profile in placer.profiles.values():
        for name, plugin in profile.plugins.items():
            if name in _PLUGIN_READS:
                yield Need(name, _FOLLOW, *_PLUGIN_READS[name])
            elif name == "NodeScore":
                yield Need(name, _FOLLOW, _NODE_SCORES, "nodescores", plugin.args.namespace or namespace)
        if steers and profile.strict:
            yield Need("waking refused pods", "patch", "", "pods")
        if steers and profile.implementing("preempt"):
            yield Need("waking vetoed preemptors", "patch", "", "pods/status")
        if steers and binds(profile.spec):
            yield Need("the bind verb", "create", "", "pods/binding")


async def check_rbac(kube: KubeApi, wanted: list[Need]) -> list[Finding]:
    """For the credentials that `kube` has. Raises KubeError, or ValueError for a malformed reply."""
    served = {group.name for group in (await _discover(kube, "/apis")).groups}
    renamed = {usual: older for usual, older in _OLDER_GROUPS.items() if usual not in served and older in served}
    denials = []
    for need in wanted:
        need = need._replace(group=renamed.get(need.group, need.group))
        if denied := [verb for verb in need.verbs.split() if not await _allowed(kube, need, verb)]:
            denials.append(_denial(need, denied))
    features = ", ".join(dict.fromkeys(need.feature for need in wanted))
    return denials or [Finding("rbac", True, f"every call is allowed that these need: {features}")]


async def check_installed(kube: KubeApi, wanted: list[Need]) -> list[Finding]:
    """An access review passes even for a CRD or a namespace that does not exist. Raises as `check_rbac` does."""
    served, findings = {group.name for group in (await _discover(kube, "/apis")).groups}, []
    for need in wanted:
        if need.feature in _PLUGIN_READS and not served & {need.group, _OLDER_GROUPS.get(need.group)}:
            message = f"{need.feature} reads {need.resource}.{need.group}, which the API server does not serve"
            findings.append(Finding("crd", False, message, "Install that CRD, or disable the plugin."))
    if any(need.group == _NODE_SCORES for need in wanted):
        offered = (await _discover(kube, f"/apis/{API_VERSION}")).resources if _NODE_SCORES in served else []
        if _Named("nodescores/status") in offered:
            findings.append(Finding("crd", True, "the NodeScore CRD is installed"))
        else:
            message = "the NodeScore CRD is not installed, or has no status subresource"
            findings.append(Finding("crd", False, message, "Run: kubectl apply -f deploy/crd.yaml"))
    for name in dict.fromkeys(need.namespace for need in wanted if need.namespace):
        try:
            await kube.request("GET", f"/api/v1/namespaces/{name}", timeout=_TIMEOUT)
        except KubeError as error:
            # We may well lack the right to look, which is no fault.
            if error.status == 404:
                message = f"the namespace {name} does not exist"
                findings.append(Finding("cluster", False, message, "Create it, or correct --namespace."))
    return findings


async def _discover(kube: KubeApi, path: str) -> _Discovery:
    return decode(await kube.request("GET", path, timeout=_TIMEOUT), _Discovery)


async def _allowed(kube: KubeApi, need: Need, verb: str) -> bool:
    resource, _, subresource = need.resource.partition("/")
    attributes = {"verb": verb, "group": need.group, "resource": resource, "subresource": subresource}
    review = {"spec": {"resourceAttributes": attributes | {"namespace": need.namespace, "name": need.name}}}
    return decode(await kube.request("POST", _REVIEWS, body=review, timeout=_TIMEOUT), _Review).status.allowed


def _denial(need: Need, verbs: list[str]) -> Finding:
    role = f"a Role in {need.namespace}" if need.namespace else "a ClusterRole"
    names = f", resourceNames: [{need.name}]" if need.name else ""
    rule = f'{{apiGroups: ["{need.group}"], resources: [{need.resource}]{names}, verbs: [{", ".join(verbs)}]}}'
    message = f"{', '.join(verbs)} on {need.resource} is not allowed, but is needed for {need.feature}"
    return Finding("rbac", False, message, f"Add to {role} that is bound to the daemon's service account: {rule}", rule)
