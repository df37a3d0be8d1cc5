"""Which node a series belongs to. A series that could belong to two belongs to neither."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

_WITH_PORT: Final = re.compile(r"\[(.+)\](?::\d+)?|([^:]+):\d+")
_IP_ADDRESS: Final = re.compile(r"[\d.]+|.*:.*")


@dataclass(frozen=True, slots=True)
class NodeIdentity:
    """CPU is in millicores and memory in bytes."""

    name: str
    addresses: tuple[str, ...] = ()
    cpu_capacity: float = 0.0
    memory_capacity: float = 0.0


class Match(NamedTuple):
    """The nodes that fit a series equally well. Only a match with exactly one is usable."""

    nodes: tuple[str, ...]
    # The name that matched only as the short or long form of the node's.
    loosely_as: str = ""


def host_of(name: str) -> str:
    """`name` without a port, in lower case."""
    if ":" in name and (match := _WITH_PORT.fullmatch(name)):
        name = match[1] or match[2]
    return name.lower().rstrip(".")


def _shorter_forms(host: str) -> list[str]:
    if "." not in host or _IP_ADDRESS.fullmatch(host):
        return []
    return [host[:end] for end, character in enumerate(host[:253]) if character == "."]


class NodeIndex:
    def __init__(self, nodes: Iterable[NodeIdentity] = ()) -> None:
        self._by_name: dict[str, tuple[str, ...]] = defaultdict(tuple)
        self._by_address: dict[str, tuple[str, ...]] = defaultdict(tuple)
        self._by_short_name: dict[str, tuple[str, ...]] = defaultdict(tuple)
        for node in nodes:
            self.add(node)

    def add(self, node: NodeIdentity) -> None:
        name = node.name.lower()
        for table, keys in (
            (self._by_name, [name]),
            (self._by_address, {host_of(address) for address in node.addresses}),
            (self._by_short_name, _shorter_forms(name)),
        ):
            for key in keys:
                # A few are enough to refuse a series and to say why.
                table[key] = (*table[key][:3], node.name)

    def match(self, names: Sequence[str]) -> Match:
        """Match the names that one series carries: by node name, else by address, else by short name."""
        hosts = [host_of(name) for name in names]
        for table in (self._by_name, self._by_address):
            if found := {node for host in hosts for node in table.get(host, ())}:
                return Match(tuple(sorted(found)))
        loose: dict[str, str] = {}
        for host in hosts:
            longer = self._by_short_name.get(host, ())
            shorter = [node for form in _shorter_forms(host) for node in self._by_name.get(form, ())]
            for node in (*longer, *shorter):
                loose.setdefault(node, host)
        return Match(tuple(sorted(loose)), next(iter(loose.values()), ""))
