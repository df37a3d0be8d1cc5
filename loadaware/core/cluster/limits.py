"""How much of a tenant's object we take in. Code that reads records needs no limits of its own on one object."""

from collections import Counter
from collections.abc import Mapping
from typing import Final

import msgspec

# Each may cost a pass over the nodes: tolerations, terms, expressions and the entries of selectors.
MOST_RULES: Final = 128
# Each may cost a pass over the labels of all pods: pod affinity terms and spread constraints.
MOST_POD_TERMS: Final = 16
MOST_VALUES: Final = 2000
MOST_SPEC_BYTES: Final = 64 * 1024
MOST_RESOURCES: Final = 32
# Containers, and their requests and limits, together.
MOST_QUANTITIES: Final = 1024
MOST_CLAIMS: Final = 128
# Of labels, and of annotations.
MOST_KEYS: Final = 256
MOST_ANNOTATION_CHARACTERS: Final = 64 * 1024
# The API server does not limit the length of an owner's name, a scheduler's, or a condition's message.
LONGEST_NAME: Final = 253
LONGEST_MESSAGE: Final = 4096
# Of a node's labels, and of its resources.
MOST_NODE_KEYS: Final = 2048
MOST_TAINTS: Final = 128

# Lists whose entries are only looked up.
_VALUES: Final = ("values", "namespaces", "ports", "local_volumes")


class TooLarge(ValueError):
    pass


def at_most(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise TooLarge(f"it has {count} {what}, and the limit is {limit}")


def check_rules(rules: msgspec.Struct | None) -> None:
    """Raises TooLarge for a selector, or a pod's constraints, that would take too long to match."""
    entries = Counter[str]()
    _count_entries(rules, entries)
    at_most(MOST_VALUES, sum(entries.pop(name, 0) for name in _VALUES), "listed values and ports")
    at_most(MOST_RULES, entries.total(), "tolerations, terms and expressions")


def annotations_fit(annotations: Mapping[str, str]) -> bool:
    return len(annotations) <= MOST_KEYS and sum(map(len, annotations.values())) <= MOST_ANNOTATION_CHARACTERS


def _count_entries(part: object, entries: Counter[str]) -> None:
    """By field name: the lengths of all lists and maps."""
    if isinstance(part, msgspec.Struct):
        for name, value in msgspec.structs.asdict(part).items():
            if isinstance(value, list | dict):
                entries[name] += len(value)
            for entry in value if isinstance(value, list) else (value,):
                _count_entries(entry, entries)
