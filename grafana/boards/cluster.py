from grafana.panels import SHARE, board, heat_map, lines, number, pool_variable, ranking
from grafana.queries import NEVER, RESOURCES, highest, in_pool, of_pool, on_leader


def cluster():
    def use(resource):
        return highest("node_use_ratio", "node", resource=resource)

    def of_namespaces(name, resource):
        return highest(f"namespace_{name}", "workload_namespace", resource=resource)

    nodes = f"sum({of_pool('nodes', 'state')})"
    summary = [
        number("Nodes", "Nodes that this pool's NodeScore covers.", "none", f"round({nodes})"),
        number(
            "Without fresh data",
            "These are scored from their pods' requests, and never evicted from.",
            "none",
            f"ceil({of_pool('nodes', state='stale')} + {of_pool('nodes', state='unknown')})",
            base="green",
            orange=1,
        ),
        number(
            "Hot",
            "Nodes above their own threshold now.",
            "none",
            f"ceil({of_pool('hot_nodes')})",
            base="green",
            orange=1,
        ),
        number(
            "Flagged",
            "Hot for long enough to be in nodeNeedEvict.",
            "none",
            f"ceil({of_pool('flagged_nodes')})",
            base="green",
            red=1,
        ),
        *(
            number(
                f"{title} used",
                "The mean share of allocatable, over nodes with fresh data.",
                SHARE,
                of_pool("mean_use_ratio", resource=resource),
            )
            for resource, title in RESOURCES.items()
        ),
    ]
    load = [
        *(
            heat_map(
                f"{title} use",
                "How many nodes use each share of allocatable. A narrow stripe is an even cluster.",
                "percent",
                of_pool("use_band_nodes", "band", resource=resource),
            )
            for resource, title in RESOURCES.items()
        ),
        *(
            lines(
                f"{title} requested against used",
                "Shares of allocatable. The gap between the two means is what placing by requests cannot see.",
                SHARE,
                {
                    "requested, mean": of_pool("mean_requested_ratio", resource=resource),
                    "used, mean": of_pool("mean_use_ratio", resource=resource),
                    "used, hottest node": of_pool("max_use_ratio", resource=resource),
                },
            )
            for resource, title in RESOURCES.items()
        ),
    ]
    sizes = {"nodes": "nodes", "needed": "needed_nodes", "requests fill": "requested_nodes", "floor": "floor_nodes"}
    capacity = [
        lines(
            "Nodes needed",
            "For every pool and node group. An autoscaler sees only what requests fill, unless a floor is held.",
            "none",
            {f"{{{{pool}}}}: {legend}": on_leader(f"capacity_{name}", "pool") for legend, name in sizes.items()},
            width=18,
        ).height(9),
        ranking(
            "Nodes short",
            "Needed minus present. `loadaware capacity` says why.",
            "none",
            f"{on_leader('capacity_needed_nodes', 'pool')} - {on_leader('capacity_nodes', 'pool')}",
            width=6,
        ),
    ]
    beyond_requests = f"{use('cpu')} - {highest('node_requested_ratio', 'node', resource='cpu')}"
    ages = f"{highest('node_sample_age_seconds', 'node')} or {highest('node_pool_info', 'node')} * {NEVER:.0f}"
    worst = [
        *(
            ranking(
                f"{title}: hottest nodes",
                "The top 20 by their newest sample, as a share of allocatable.",
                SHARE,
                f"topk(20, {in_pool(use(resource))})",
                width=6,
            )
            for resource, title in RESOURCES.items()
        ),
        ranking(
            "CPU use beyond requests",
            "Used minus requested, as a share of allocatable. The stock scheduler takes these for emptier.",
            SHARE,
            f"topk(20, {in_pool(beyond_requests)})",
            width=6,
        ),
        ranking(
            "Nodes without fresh data",
            "The 20 with the oldest samples. `loadaware doctor` says why.",
            "s",
            f"topk(20, {in_pool(ages)} unless ({use('cpu')} and {use('memory')}))",
            width=6,
            empty="None",
        ),
    ]
    scores = [
        heat_map(f"{score.capitalize()} score", description, "none", of_pool("score_band_nodes", "band", score=score))
        for score, description in [
            ("resource", "Nodes by resourceNodeScore: their weighted free share."),
            ("scheduler", "Nodes by schedulerNodeScore: higher is preferred."),
        ]
    ]
    namespaces = []
    for resource, title in RESOURCES.items():
        used, requested = of_namespaces("use", resource), of_namespaces("requests", resource)
        namespaces += [
            ranking(
                f"{title} {name}",
                "The top 20 in all pools, counting running pods that have a history. CPU is in cores.",
                "short" if resource == "cpu" else "bytes",
                f"topk(20, {gap} > 0)",
                width=6,
                empty="None",
            )
            for name, gap in (
                ("requested but unused", f"{requested} - {used}"),
                ("used but not requested", f"{used} - {requested}"),
            )
        ]
    rows = {
        "Now": summary,
        "Load": load,
        "Capacity": capacity,
        "Nodes to look at": worst,
        "Scores": scores,
        "Namespaces": namespaces,
    }
    return board("cluster", "Cluster", "Load and scores across a pool of nodes.", [pool_variable()], rows)
