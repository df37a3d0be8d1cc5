"""KubeSchedulerConfigurations in the shapes that upstream's releases have asked their users to write."""

PROMETHEUS = {"metricProvider": {"type": "Prometheus", "address": "http://127.0.0.1:9090", "token": ""}}


def lists(on=(), off=()):
    return {"enabled": [{"name": name} for name in on], "disabled": [{"name": name} for name in off]}


def scheduler_file(version, name, plugins, args=None, **keys):
    configs = [{"name": plugin, "args": given} for plugin, given in (args or {}).items()]
    return {
        "apiVersion": f"kubescheduler.config.k8s.io/{version}",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"schedulerName": name, "plugins": plugins, "pluginConfig": configs}],
        **keys,
    }


def at(plugin, *points):
    return {point: lists([plugin]) for point in points}


FILES = {
    "TargetLoadPacking": scheduler_file(
        "v1beta1",
        "trimaran",
        {"score": lists(["TargetLoadPacking"], ["NodeResourcesBalancedAllocation", "NodeResourcesLeastAllocated"])},
        {"TargetLoadPacking": {"defaultRequests": {"cpu": "2"}, "defaultRequestsMultiplier": "2", **PROMETHEUS}},
        leaderElection={"leaderElect": True, "resourceLock": "endpointsleases"},
        healthzBindAddress="127.0.0.1:10251",
    ),
    "LoadVariationRiskBalancing": scheduler_file(
        "v1beta2",
        "trimaran",
        at("LoadVariationRiskBalancing", "score"),
        {"LoadVariationRiskBalancing": {"safeVarianceSensitivity": 2, "watcherAddress": "http://127.0.0.1:2020"}},
    ),
    "LowRiskOverCommitment": scheduler_file(
        "v1beta3",
        "trimaran",
        at("LowRiskOverCommitment", "preScore", "score"),
        {"LowRiskOverCommitment": {"smoothingWindowSize": 5, "riskLimitWeights": {"cpu": 0.5}, **PROMETHEUS}},
    ),
    "Peaks": scheduler_file(
        "v1",
        "Peaks",
        {"preScore": lists(off=["*"]), "score": lists(["Peaks"], ["*"])},
        {"Peaks": {"WatcherAddress": "http://127.0.0.1:2020", "NodePowerModel": {"a": {"K0": 4, "K1": -9, "K2": -1}}}},
    ),
    "NodeResourcesAllocatable": scheduler_file(
        "v1",
        "default-scheduler",
        {"multiPoint": lists(["NodeResourcesAllocatable", "ExtenderBinder"], ["PrioritySort", "DefaultBinder"])},
        {"NodeResourcesAllocatable": {"mode": "Least"}, "TopologicalSort": {"namespaces": ["default"]}},
    ),
    "NodeResourceTopologyMatch": scheduler_file(
        "v1beta1",
        "numa",
        at("NodeResourceTopologyMatch", "filter", "score"),
        {"NodeResourceTopologyMatch": {"kubeconfigpath": "/etc/kubeconfig", "namespaces": ["default"]}},
    ),
    "Coscheduling": scheduler_file(
        "v1beta1",
        "default-scheduler",
        at("Coscheduling", "preFilter", "permit", "reserve", "postBind")
        | {"queueSort": lists(["Coscheduling"], ["*"])},
        {"Coscheduling": {"deniedPGExpirationTimeSeconds": 3, "kubeConfigPath": "/etc/kubeconfig", "kubeMaster": "m"}},
    ),
    "PreemptionToleration": scheduler_file(
        "v1beta2",
        "default-scheduler",
        {"postFilter": lists(["PreemptionToleration"], ["DefaultPreemption"])},
        {"PreemptionToleration": None},
    ),
    "EdgeScoring": scheduler_file(
        "v1beta2",
        "edge",
        {"score": lists(["EdgeScoring"], ["*"])},
        {"EdgeScoring": {"targets": [{"nodeName": "a", "ip": "127.0.0.1", "port": "8000"}]}},
    ),
    "WorkloadPolicy": scheduler_file(
        "v1beta1",
        "kosmos-scheduler",
        at("LeafNodeWorkloadPolicy", "preFilter", "filter", "score", "reserve"),
        {"LeafNodeWorkloadPolicy": {"kubeConfigPath": "/etc/kubeconfig"}},
    ),
}
