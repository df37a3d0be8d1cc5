from grafana.panels import SHARE, board, lines, number
from grafana.queries import highest, in_range, metric, of_scheduler, per_second, quantiles, rate


def scheduling():
    def observed(outcome):
        return in_range("observed_pods_total", replicas="max", outcome=outcome)

    def by_label(name, label):
        return {f"{{{{{label}}}}}": per_second(name, label)}

    misplaced = f"{observed('wasHot')} + {observed('becameHot')}"
    summary = [
        number("Pods placed", "Over the time range.", "short", f"round({in_range('decisions_total')})", width=6),
        number(
            "Overruled",
            "Picks that the scheduler did not follow. In shadow mode: how often we differ.",
            SHARE,
            f"{in_range('placements_total', outcome='overruled')} / {in_range('placements_total')}",
            width=6,
        ),
        number(
            "Second scheduler up",
            "Whether it renews its Lease. No data if there is none.",
            "bool_yes_no",
            highest("scheduler_up"),
            width=6,
            base="red",
            green=1,
        ),
        number(
            "Certificate expires in",
            "The sooner of the webhook's and the extender's. No data if neither uses TLS.",
            "s",
            f"min({metric('certificate_expiry_timestamp_seconds')}) - time()",
            width=6,
            base="red",
            green=7 * 86400,
        ),
    ]
    trouble = {
        "every candidate hot": per_second("all_candidates_hot_total"),
        "pod refused": per_second("pods_refused_total"),
        "node overbooked": f"max(rate({metric('overbooked_pods_total')}[$__rate_interval]))",
        "bad request": per_second("extender_bad_requests_total"),
    }
    placing = [
        lines(title, description, unit, queries, width=8)
        for title, description, unit, queries in [
            (
                "Extender time",
                "Inside the handler. Every pod waits for it.",
                "s",
                quantiles(metric("extender_duration_seconds_bucket")),
            ),
            ("Placements", "What became of our picks.", "ops", by_label("placements_total", "outcome")),
            ("Trouble", "All of these should be zero.", "ops", trouble),
            (
                "Preferences that gave way",
                "Pods that a risk of overload kept off the node that their spread, affinity or a soft taint favoured.",
                "ops",
                by_label("preferences_overruled_total", "preference"),
            ),
            ("Binds", "Only if a plugin needs the bind verb.", "ops", by_label("binds_total", "outcome")),
            ("Preemption", "Narrowed: some nodes were vetoed.", "ops", by_label("preemption_reviews_total", "outcome")),
        ]
    ]
    scheduler = [
        lines(title, description, unit, queries, width=6)
        for title, description, unit, queries in [
            ("Steering", "New pods, by what the webhook did.", "ops", by_label("steering_reviews_total", "result")),
            (
                "Pending pods",
                "In kube-scheduler's queues. The daemon counts untried pods, so they show while it is down.",
                "short",
                {"{{queue}}": f"sum by (queue) ({of_scheduler('pending_pods')})", "untried": highest("waiting_pods")},
            ),
            (
                "Attempts",
                "kube-scheduler's, by result.",
                "ops",
                {"{{result}}": rate(of_scheduler("schedule_attempts_total"), "result")},
            ),
            (
                "Time per attempt",
                "In kube-scheduler, binding and our extender included.",
                "s",
                quantiles(of_scheduler("scheduling_attempt_duration_seconds_bucket")),
            ),
        ]
    ]
    # Every replica sees the same bindings.
    outcomes = f"max by (outcome) (increase({metric('observed_pods_total')}[10m]))"
    observing = [
        number(
            "Misplaced",
            "With --observe: pods on a node that was or became hot while a safe one was free, of those judged.",
            SHARE,
            f"({misplaced}) / ({misplaced} + {observed('noSafeNode')} + {observed('stayedCool')})",
            width=6,
        ).height(8),
        number(
            "Avoidable",
            "Misplaced pods for which our own pick was safe, over the time range.",
            "short",
            f"round({in_range('observed_avoidable_total', replicas='max')})",
            width=6,
        ).height(8),
        lines(
            "Bindings per 10 minutes",
            "By any scheduler, once the outcome is known.",
            "short",
            {"{{outcome}}": outcomes},
            stacked=True,
        ),
    ]
    rows = {"Now": summary, "Placing": placing, "Second scheduler": scheduler, "Observing": observing}
    return board("scheduling", "Scheduling", "How pods are placed, by us and by kube-scheduler.", [], rows)
