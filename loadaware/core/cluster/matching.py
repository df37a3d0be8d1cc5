"""Kubernetes' rules for label selectors, node affinity and taints."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Final

from msgspec.structs import replace

from loadaware.core.cluster import wire
from loadaware.core.cluster.limits import LONGEST_NAME, check_rules
from loadaware.core.cluster.records import Pod

_KEY: Final = r"[A-Za-z0-9][-A-Za-z0-9_./]*"
_VALUE: Final = r"[-A-Za-z0-9_.]*"
_INTEGER: Final = re.compile(r"[-+]?[0-9]{1,63}")
_CLAUSE: Final = re.compile(
    rf"""!\s*(?P<absent>{_KEY})
       | (?P<key>{_KEY})
         (?: \s*(?P<sign>==|!=|=|<|>)\s*(?P<value>{_VALUE})
           | \s+(?P<word>in|notin)\s*\((?P<values>[-A-Za-z0-9_.,\s]*)\) )?""",
    re.VERBOSE,
)
# Commas inside parentheses separate values, not clauses.
_CLAUSES: Final = re.compile(r",((?:[^,(]|\([^)]*\)?)*)")
_OPERATORS: Final = {"=": "In", "==": "In", "!=": "NotIn", "<": "Lt", ">": "Gt", "in": "In", "notin": "NotIn"}


def parse_selector(text: str) -> wire.LabelSelector:
    """Read a selector as kubectl's `-l` takes it. An empty one selects everything."""
    clauses = _CLAUSES.findall(f",{text}") if text.strip() else []
    selector = wire.LabelSelector(match_expressions=[_parse_clause(clause.strip()) for clause in clauses])
    check_rules(selector)
    return selector


def _parse_clause(clause: str) -> wire.Requirement:
    found = _CLAUSE.fullmatch(clause)
    if found is None:
        raise ValueError(
            f"{clause[:LONGEST_NAME]!r} is not a label requirement such as key=value, key in (a,b) or !key"
        )
    if found["absent"]:
        return wire.Requirement(found["absent"], "DoesNotExist")
    if found["sign"]:
        return wire.Requirement(found["key"], _OPERATORS[found["sign"]], [found["value"]])
    if found["word"]:
        values = [value.strip() for value in found["values"].split(",")]
        return wire.Requirement(found["key"], _OPERATORS[found["word"]], values)
    return wire.Requirement(found["key"], "Exists")


def selects(selector: wire.LabelSelector | None, labels: Mapping[str, str]) -> bool:
    """As in Kubernetes, an absent selector selects nothing and an empty one everything."""
    if selector is None:
        return False
    if selector.match_labels and not selector.match_labels.items() <= labels.items():
        return False
    return all(meets(requirement, labels.get(requirement.key)) for requirement in selector.match_expressions or ())


def narrowed(
    selector: wire.LabelSelector | None,
    labels: Mapping[str, str],
    match_keys: Iterable[str] | None,
    mismatch_keys: Iterable[str] | None = None,
) -> wire.LabelSelector | None:
    """With `matchLabelKeys` and `mismatchLabelKeys` merged in, where the API server has not done that already."""
    if selector is None or not (match_keys or mismatch_keys):
        return selector
    expressions = selector.match_expressions or []
    merged = {(requirement.key, requirement.operator) for requirement in expressions}
    added = [
        wire.Requirement(key, operator, [labels[key]])
        for operator, keys in (("In", match_keys), ("NotIn", mismatch_keys))
        for key in keys or ()
        if key in labels and (key, operator) not in merged
    ]
    return wire.LabelSelector(selector.match_labels, expressions + added)


def required_terms(rules: wire.PodAffinity | None, labels: Mapping[str, str]) -> list[wire.PodTerm]:
    """Of a pod with these labels."""
    return [
        replace(
            term, label_selector=narrowed(term.label_selector, labels, term.match_label_keys, term.mismatch_label_keys)
        )
        for term in (rules.required if rules else None) or ()
    ]


def pod_preferences(pod: Pod) -> Iterator[tuple[int, wire.PodTerm]]:
    """Its preferred pod affinity terms with their weights, which are negative for anti-affinity."""
    if affinity := pod.constraints.affinity:
        for sign, rules in ((1, affinity.pod_affinity), (-1, affinity.pod_anti_affinity)):
            for preference in (rules and rules.preferred) or ():
                yield sign * preference.weight, preference.pod_affinity_term


def tolerates(tolerations: Iterable[wire.Toleration] | None, taint: wire.Taint) -> bool:
    return any(
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and _covers(toleration, taint.value)
        for toleration in tolerations or ()
    )


def _covers(toleration: wire.Toleration, value: str) -> bool:
    if toleration.operator in ("Gt", "Lt"):
        return _compares(value, toleration.operator, toleration.value)
    return toleration.operator == "Exists" or toleration.value == value


def _compares(value: str, operator: str, bound: str) -> bool:
    """Whether `value` is greater (Gt) or less (Lt) than `bound`. Never, unless both are 64-bit integers."""
    if not all(_INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 for text in (value, bound)):
        return False
    return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)


def meets(requirement: wire.Requirement, value: str | None) -> bool:
    values = requirement.values or []
    match requirement.operator:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" if value is not None and values:
            return _compares(value, requirement.operator, values[0])
    return False
