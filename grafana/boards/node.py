from grafana.panels import SHARE, board, lines, number, pool_variable, variable
from grafana.queries import RESOURCES, highest, metric, of_pool


def node():
    def own(name, **labels):
        return highest(name, node="$node", **labels)

    flagged = f"{own('node_needs_eviction', pool='$pool')} or vector(0)"
    hot = f"{own('node_hot')} or vector(0)"
    age = own("node_sample_age_seconds")
    summary = [
        *(
            number(
                f"{title} used", "Of allocatable, if fresh.", SHARE, own("node_use_ratio", resource=resource), width=6
            )
            for resource, title in RESOURCES.items()
        ),
        number("Sample age", "Past staleAfter, the node is scored from requests.", "s", age, width=6, orange=120),
        number("Hot", "Whether it is above its threshold now.", "bool_yes_no", hot, width=3, base="green", orange=1),
        number("Flagged", "Whether nodeNeedEvict lists it.", "bool_yes_no", flagged, width=3, base="green", red=1),
    ]
    load = [
        lines(
            title,
            "Shares of allocatable. Held is the load of recent placements that the metrics do not show yet; "
            "below zero, of evicted pods.",
            SHARE,
            {
                "used": own("node_use_ratio", resource=resource),
                "requested": own("node_requested_ratio", resource=resource),
                "held": f"{own('node_held_ratio', resource=resource)} or vector(0)",
                "pool mean": of_pool("mean_use_ratio", resource=resource),
                "pool's threshold": of_pool("evict_threshold_ratio", resource=resource),
            },
        )
        for resource, title in RESOURCES.items()
    ]
    scores = {
        "resourceNodeScore": own("node_resource_score", pool="$pool"),
        "schedulerNodeScore": own("node_scheduler_score", pool="$pool"),
    }
    judged = [
        lines("Scores", "As stored in the pool's NodeScore, 0 to 100.", "none", scores, width=8),
        lines("Sample age", "A rising line means that the source has stopped.", "s", {"age": age}, width=8),
        lines(
            "Hot",
            "By the node's own threshold. It is flagged after evictAfter.",
            "bool_yes_no",
            {"hot": hot, "flagged": flagged},
            width=8,
        ),
    ]
    variables = [pool_variable(), variable("node", metric("node_pool_info", pool="$pool"))]
    return board("node", "Node", "One node in depth.", variables, {"Now": summary, "Load": load, "Scores": judged})
