"""Which node a series belongs to. A series that could belong to two belongs to neither."""

import re
from collections.abc import Iterator, Sequence
from typing import Final

import msgspec

_WITH_PORT: Final = re.compile(r"\[(.+)\](?::\d+)?|([^:]+):\d+")
_IP_ADDRESS: Final = re.compile(r"[\d.]+|.*:.*")
# A few nodes are enough to refuse a series and to say why.
_FEW: Final = 4
_SHORTEST_INSTANCE_ID: Final = 8

_Table = dict[str, tuple[str, ...]]


class NodeIdentity(msgspec.Struct, frozen=True, gc=False):
    """CPU is in millicores and memory in bytes."""

    name: str
    addresses: tuple[str, ...] = ()
    cpu_capacity: float = 0.0
    memory_capacity: float = 0.0
    provider_id: str = ""
    # Samples from before this are those of another machine that had the name. 0 if unknown.
    created_at: float = 0.0


class Match(msgspec.Struct, frozen=True, gc=False):
    """The nodes that fit a series equally well. Only a match with exactly one is usable."""

    nodes: tuple[str, ...]
    # The series' own name, where that is not the node's: its short or long form, or another host's at its address.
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


def _instance_ids(node: NodeIdentity) -> list[str]:
    """The cloud's name for the machine, as in `aws:///us-east-1a/i-0123456789abcdef0`. An ordinal is no such name."""
    last = node.provider_id.rpartition("/")[2].lower()
    return [last] if len(last) >= _SHORTEST_INSTANCE_ID else []


def _look_up(table: _Table, hosts: Sequence[str]) -> tuple[str, ...]:
    if len(hosts) == 1:
        return table.get(hosts[0], ())[:_FEW]
    return tuple(sorted({node for host in hosts for node in table.get(host, ())[:_FEW]}))


class NodeIndex:
    def __init__(self) -> None:
        self._by_name: _Table = {}
        self._by_address: _Table = {}
        self._by_short_name: _Table = {}

    def add(self, node: NodeIdentity) -> None:
        for table, key in self._entries(node):
            table[key] = (*table.get(key, ()), node.name)

    def remove(self, node: NodeIdentity) -> None:
        for table, key in self._entries(node):
            if others := tuple(name for name in table.pop(key) if name != node.name):
                table[key] = others

    def match(self, names: Sequence[str]) -> Match:
        """Match the names that one series carries: by node name, else address or instance id, else short name."""
        hosts = list(map(host_of, names))
        if found := _look_up(self._by_name, hosts):
            return Match(found)
        if found := _look_up(self._by_address, hosts):
            # Addresses are reused, so a series with a name of its own may be that of a node that has gone.
            own_name = hosts[0] not in self._by_address and not _IP_ADDRESS.fullmatch(hosts[0])
            return Match(found, hosts[0] if own_name else "")
        loose: dict[str, str] = {}
        for host in hosts:
            for node in (*_look_up(self._by_short_name, [host]), *_look_up(self._by_name, _shorter_forms(host))):
                loose.setdefault(node, host)
        return Match(tuple(sorted(loose)), next(iter(loose.values()), ""))

    def _entries(self, node: NodeIdentity) -> Iterator[tuple[_Table, str]]:
        name = node.name.lower()
        yield self._by_name, name
        yield from ((self._by_address, host) for host in {*map(host_of, node.addresses), *_instance_ids(node)})
        yield from ((self._by_short_name, form) for form in _shorter_forms(name))
