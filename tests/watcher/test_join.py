import pytest
from hypothesis import given
from hypothesis import strategies as st

from watcher.join import NodeIdentity, NodeIndex


def index_of(nodes):
    index = NodeIndex()
    for node in nodes:
        index.add(node)
    return index


INDEX = index_of(
    [
        NodeIdentity("n1", ("10.0.0.1", "fd00::1", "N1.corp.example", "n1")),
        NodeIdentity("n2", ("10.0.0.2", "192.168.0.1")),
        NodeIdentity("n3", ("192.168.0.1",)),
        NodeIdentity("a.dc1"),
        NodeIdentity("a.dc2"),
        NodeIdentity("10.0.0.9"),
        NodeIdentity("10"),
    ]
)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["N1:9100"], ["n1"]),
        (["[fd00::1]:9100"], ["n1"]),
        (["fd00::1"], ["n1"]),
        (["n1.corp.example.:9100"], ["n1"]),
        (["10.0.0.9:9100"], ["10.0.0.9"]),
        (["n2.elsewhere"], ["n2"]),
        (["a.dc1.example.com"], ["a.dc1"]),
        (["n2", "10.0.0.1:9100"], ["n2"]),
        (["10.0.0.11:9100"], []),
        (["10.0.0"], []),
        (["a.dc3"], []),
        (["n11"], []),
        ([], []),
        (["a"], ["a.dc1", "a.dc2"]),
        (["192.168.0.1:9100"], ["n2", "n3"]),
        (["n1", "n2"], ["n1", "n2"]),
    ],
)
def test_match(names, expected):
    assert list(INDEX.match(names).nodes) == expected


@given(st.lists(st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map(".".join), min_size=1, unique=True))
def test_a_nodes_own_name_always_finds_it_alone(names):
    index = index_of(NodeIdentity(name, tuple(names)) for name in names)
    assert [index.match([f"{name}:9100"]).nodes for name in names] == [(name,) for name in names]


def test_a_removed_node_leaves_no_trace():
    gone = NodeIdentity("a.dc2", ("10.0.0.1", "10.0.0.2"))
    index = index_of([NodeIdentity("a.dc1", ("10.0.0.1",)), gone])
    index.remove(gone)
    found = [index.match([name]).nodes for name in ("a", "10.0.0.1", "a.dc2", "10.0.0.2")]
    assert found == [("a.dc1",), ("a.dc1",), (), ()]
