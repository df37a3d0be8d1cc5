import io
import tracemalloc
import zipfile
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadaware.base.errors import ConfigError
from loadaware.sim.replay import npz
from loadaware.sim.replay.resizing import fewer_nodes, with_nodes
from loadaware.sim.replay.scenario import load_scenario, save_scenario, scenario_from
from loadaware.sim.replay.synthetic import synthetic_scenario

# Version 1 of the format, written out so that no change to the code can change it. Every release must open it.
REQUIRED = {
    "step_seconds": 300,
    "warmup_steps": 1,
    "node_cpu": [4, 8],
    "node_mem": [2**33, 2**34],
    "cpu": np.array([[1, 2, 3], [0.5, 0.5, 0.5]], "f4"),
    "mem": [[1e9, 1e9, 1e9], [2e9, 2e9, 2e9]],
    "cpu_request": [1.49, 0],
    "mem_request": [1e9, 0],
    "cpu_limit": [4, 0],
    "mem_limit": [2e9, 0],
    "pod_workload": [0, 1, 0],
    "pod_start": [0, 0, 1],
    "pod_end": [1, 3, 3],
}
OPTIONAL = {
    "format_version": 1,
    "start_unix": 1_800_000_000,
    "synthetic": True,
    "node_pods": [110, 110],
    "node_name": ["a", "b"],
    "workload_name": ["shop/Deployment/web", "kube-system/DaemonSet/agent"],
    "workload_pinned": [False, True],
    "pod_node": [1, 1, -1],
}

CONTAINERS = {
    "container_workload": [0],
    "container_name": ["app"],
    "container_cpu": [[1, 2, 3]],
    "container_mem_peak": [[1e9, 1e9, 2e9]],
    **{f"container_{each}": [1] for each in ("cpu_request", "mem_request", "cpu_limit", "mem_limit")},
}
FOR_ZONES_AND_SAVINGS = CONTAINERS | {
    "node_zone": ["a", ""],
    "node_pool": ["big", "small"],
    "workload_pool": ["big", ""],
    "workload_qos": ["Burstable", "BestEffort"],
    "hpa_cpu": [True, False],
    "hpa_mem": [False, False],
    "startup_cpu": [3, 0],
    "startup_seconds": [120, 0],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scenario.npz"


@pytest.mark.parametrize("arrays", [REQUIRED, REQUIRED | OPTIONAL, REQUIRED | FOR_ZONES_AND_SAVINGS])
def test_version_1_opens_whatever_else_the_file_holds(path, arrays):
    np.savez(path, **arrays, from_a_later_release=np.array([object()]))
    scenario = load_scenario(path)
    for name in arrays.keys() - {"format_version"}:
        np.testing.assert_array_equal(getattr(scenario, name), arrays[name], name)


@pytest.mark.parametrize(("name", "arrays"), [("released.npz", 21), ("../savings/released_with_containers.npz", 37)])
def test_a_scenario_that_an_earlier_release_wrote_opens_whole(name, arrays):
    path = Path(__file__).parent / name
    scenario = load_scenario(path)
    with np.load(path) as stored:
        assert len(stored) == arrays
        for array in set(stored) - {"format_version"}:
            np.testing.assert_array_equal(getattr(scenario, array), stored[array], array)


def test_what_is_saved_comes_back_under_the_very_name(tmp_path):
    scenario = synthetic_scenario(workloads=5)
    save_scenario(scenario, tmp_path / "no-suffix")
    loaded = load_scenario(tmp_path / "no-suffix")
    for field in fields(scenario):
        np.testing.assert_array_equal(getattr(loaded, field.name), getattr(scenario, field.name), field.name)


def test_other_number_types_and_ends_past_the_last_step_mean_the_same():
    scenario = scenario_from(
        REQUIRED | {"step_seconds": 300.0, "pod_start": np.array([0, 0, 1], ">u2"), "pod_end": [1.0, 99.0, 3.0]}
    )
    assert (scenario.step_seconds, scenario.pod_start.tolist(), scenario.pod_end.tolist()) == (
        300,
        [0, 0, 1],
        [1, 3, 3],
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "format_version is 2, and this release reads up to 1"),
        ({"cpu": np.array([[object()]])}, "cpu must hold numbers, not object"),
        ({"cpu": [1, 2, 3]}, r"cpu must have the shape \[workloads, steps\], but has the shape \[3\]"),
        ({"cpu": [[1, 2, 3], [1, np.nan, 1]]}, r"cpu\[1, 1\] is nan; it must be from 0"),
        ({"mem": np.ones((2, 4))}, "mem has 4 steps, but the arrays before it have 3"),
        ({"node_cpu": [4, 0]}, r"node_cpu\[1\] is 0; it must be from 0.001"),
        ({"node_cpu": ["4", "8"]}, "node_cpu must hold numbers"),
        ({"node_cpu": np.ones(10_001)}, "10,001 nodes are more than the limit of 10,000"),
        ({"mem_limit": [np.inf, 0]}, r"mem_limit\[0\] is inf"),
        ({"step_seconds": 90}, "whole minutes"),
        ({"step_seconds": [300]}, "step_seconds must be a single value"),
        ({"warmup_steps": 3}, "leaves none of 3 steps"),
        ({"pod_workload": []}, "pod_workload has no pods"),
        ({"pod_workload": [0, 2, 0]}, r"pod_workload\[1\] is 2; it must be below 2 workloads"),
        ({"pod_workload": [0, -1, 0]}, r"pod_workload\[1\] is -1"),
        ({"pod_start": [0, 0.5, 1]}, "whole number"),
        ({"pod_start": [0, 1, 0]}, r"pod_start\[2\] is 0; it must not be less than the one before"),
        ({"pod_start": [0, 0, 3], "pod_end": [1, 3, 4]}, "below 3 steps"),
        ({"pod_end": [1, 3, 1]}, "after the pod's start"),
        ({"pod_node": [0, 2, 0]}, "below 2 nodes"),
        ({"workload_pinned": [True, False]}, "pinned pod's node"),
        ({"node_name": ["a", "a"]}, r"node_name\[1\] is 'a'; it must not repeat"),
        ({"node_name": ["a", "b" * 513]}, "513 characters; the limit is 512"),
        ({"node_name": ["a", ""]}, "1 to 512 characters"),
        ({"workload_name": ["a/b/c", "\x1b[31m"]}, r"is '\\x1b\[31m'; it must read namespace/Kind/name"),
        ({"node_name": np.array([97, 0x110000], "u4").view("U1")}, r"node_name\[1\] is not valid Unicode"),
        ({"node_zone": np.array(["\ud800", "b"], ">U1")}, r"node_zone\[0\] is not valid Unicode"),
        ({"workload_qos": ["Best", ""]}, "one of Guaranteed, Burstable, BestEffort"),
        ({"workload_pool": ["gpu", ""]}, "is 'gpu'; it must be empty, or a node's pool"),
        ({"container_name": ["app"]}, "it has containers, but no container_workload, container_cpu,"),
        (CONTAINERS | {"container_workload": [2]}, r"container_workload\[0\] is 2; it must be below 2"),
    ],
)
def test_a_mistake_is_named(path, change, message):
    np.savez(path, **(REQUIRED | change))
    with pytest.raises(ConfigError, match=f"scenario.npz: .*{message}"):
        load_scenario(path)


def test_files_that_are_no_scenario(path, tmp_path):
    with pytest.raises(ConfigError, match="No such file"):
        load_scenario(path)
    with pytest.raises(ConfigError, match="Is a directory"):
        load_scenario(tmp_path)
    path.write_text("pod,node\n")
    with pytest.raises(ConfigError, match=r"not an \.npz file"):
        load_scenario(path)
    np.savez(path, cpu=[[1]])
    with pytest.raises(ConfigError, match="not a scenario: it has no step_seconds, warmup_steps"):
        load_scenario(path)


def header(descr, shape):
    text = f"{{'descr': {descr!r}, 'fortran_order': False, 'shape': {shape}}}\n".encode()
    return np.lib.format.magic(1, 0) + len(text).to_bytes(2, "little") + text


@pytest.mark.parametrize(
    ("name", "data", "method", "message"),
    [
        ("cpu", header("<f8", (10**7, 10**7)), zipfile.ZIP_STORED, "10,000,000 workloads are more than the limit"),
        ("cpu", header("<f8", (10**400, 1)), zipfile.ZIP_STORED, "workloads are more than the limit"),
        ("cpu", header("<f8", (-1, -1)), zipfile.ZIP_STORED, "cpu has no workloads"),
        ("cpu", header("<f8", (1,) * 2000), zipfile.ZIP_STORED, "cpu must have the shape"),
        ("cpu", header("<f8", "{[]}"), zipfile.ZIP_STORED, "cannot read cpu"),
        ("cpu", header("<f8", "-" * 9000 + "1"), zipfile.ZIP_STORED, "cannot read cpu"),
        ("cpu", header(("<f8", (10**6,)), (2, 3)), zipfile.ZIP_STORED, "cpu must hold numbers"),
        ("cpu", np.lib.format.magic(2, 0) + b"\xff" * 4, zipfile.ZIP_DEFLATED, "cannot read cpu"),
        ("cpu", header("<f8", (2, 3)), zipfile.ZIP_LZMA, "compressed in a way that NumPy does not write"),
        ("cpu", header("<f8", (2, 3)), zipfile.ZIP_BZIP2, "compressed in a way that NumPy does not write"),
        ("node_name", header("<U25000", (10_000,)), zipfile.ZIP_DEFLATED, "25,000 characters; the limit is 512"),
        ("workload_name", header("<U512", (100_000,)), zipfile.ZIP_DEFLATED, "512 characters; the limit is 335"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_hostile_file_gets_one_line_and_no_memory(path, name, data, method, message):
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr(f"{name}.npy", data + bytes(2**23 if method == zipfile.ZIP_DEFLATED else 48))
    tracemalloc.start()
    try:
        with pytest.raises(ConfigError, match=message) as caught:
            load_scenario(path)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
    assert "\n" not in str(caught.value) and len(str(caught.value)) < len(str(path)) + 250


def test_sizes_past_the_limits_are_refused(path, monkeypatch):
    long = {"cpu": np.zeros((2, 50_000)), "mem": np.zeros((2, 50_000))}
    np.savez_compressed(path, **REQUIRED | long | {"node_cpu": np.ones(1000), "node_mem": np.ones(1000)})
    with pytest.raises(ConfigError, match="1,000 nodes times 50,000 steps"):
        load_scenario(path)
    monkeypatch.setattr(npz, "MAX_BYTES", 2**20)
    with pytest.raises(ConfigError, match="unpacks to more than the limit of 1 MiB"):
        load_scenario(path)


@settings(max_examples=200)
@given(st.sampled_from([np.savez, np.savez_compressed]), st.floats(0, 0.999), st.integers(1, 255), st.booleans())
def test_a_damaged_file_is_refused_or_unharmed(tmp_path_factory, save, where, flipped_bits, cut):
    file = io.BytesIO()
    save(file, **REQUIRED)
    data = bytearray(file.getvalue())
    at = int(where * len(data))
    data[at] ^= flipped_bits
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    path.write_bytes(data[:at] if cut else data)
    try:
        scenario = load_scenario(path)
    except ConfigError as error:
        assert str(error).startswith(str(path))
    else:
        for name, array in REQUIRED.items():
            np.testing.assert_array_equal(getattr(scenario, name), array)


def test_fewer_nodes_take_their_pinned_pods_with_them():
    scenario = fewer_nodes(scenario_from(REQUIRED | OPTIONAL), 1)
    assert (scenario.nodes, scenario.pod_workload.tolist(), scenario.pod_node.tolist()) == (1, [0, 0], [-1, -1])
    with pytest.raises(ConfigError, match="--nodes is 2, but the scenario has only 1"):
        fewer_nodes(scenario, 2)


def test_a_copied_node_gets_copies_of_its_pinned_pods():
    scenario = with_nodes(scenario_from(REQUIRED | OPTIONAL), np.array([0, 1, 1]))
    assert (scenario.node_name.tolist(), scenario.node_cpu.tolist()) == (["a", "b", "b+1"], [4, 8, 8])
    assert (scenario.pod_workload.tolist(), scenario.pod_node.tolist()) == ([0, 1, 1, 0], [1, 1, 2, -1])


@pytest.mark.parametrize(
    ("zones", "pools", "count", "kept"),
    [
        ("aaabbbccc", "ppppppppp", 6, [0, 1, 3, 4, 6, 7]),
        ("aaaaabbcc", "ppppppppp", 7, [0, 1, 2, 5, 6, 7, 8]),
        ("aaabbbabb", "ppppppqqq", 6, [0, 1, 3, 4, 6, 7]),
    ],
)
def test_nodes_are_dropped_evenly_over_zones_and_pools(zones, pools, count, kept):
    nodes = {"node_cpu": np.arange(9) + 1, "node_mem": np.ones(9), "node_zone": list(zones), "node_pool": list(pools)}
    assert (fewer_nodes(scenario_from(REQUIRED | nodes), count).node_cpu - 1).tolist() == kept
