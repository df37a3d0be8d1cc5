import pytest

from loadaware.core.cluster.workload import name_prefix
from loadaware.core.history.owners import Census, without_kind
from tests.support import objects
from tests.support.world import as_pod

UUID = "3f2b8c1e-9a4d-4e7f-b1c2-0d5e6f7a8b9c"

# A workload; then a pod's name, its controller's kind and name, and two releases or runs to put in the names.
RUNS = [
    ("Deployment/web", "web-{}-x2k4p", "ReplicaSet", "web-{}", "6d4b9c7f8d", "bcdfghjklm"),
    ("DeploymentConfig/web", "web-{}-x2k4p", "ReplicationController", "web-{}", "3", "14"),
    ("CronJob/nightly", "nightly-{}-x2k4p", "Job", "nightly-{}", "29000000", "29000010"),
    ("Job/migrate", "migrate-{}-x2k4p", "Job", "migrate-{}", "7xk2q", "bcdfg"),
    ("Job/migrate", "migrate-{}-x2k4p", "Job", "migrate-{}", "41", "a1b2c3d"),
    ("Job/export", "export-{}-x2k4p", "Job", "export-{}", UUID, UUID.replace("3f", "ab")),
    ("Workflow/etl-train", "etl-{}-train-1335831723", "Workflow", "etl-{}", "7xk2q", "1766700000"),
    ("Workflow/etl", "etl-{}", "Workflow", "etl-{}", "7xk2q", "bcdfg"),
    ("Pod/pi-driver", "pi-{}-driver", None, "", "8f3a2b9c0d1e4f57", "1766700000123"),
    ("SparkApplication/pi-driver", "pi-{}-driver", "SparkApplication", "pi-{}", "1766700000123456789", "17667003001"),
    ("Pod/pi-exec", "pi-{}-exec-12", "Pod", "pi-{}-driver", "8f3a2b9c0d1e4f57", "00c1a2b9c0d1e4f5"),
    ("CloneSet/cart", "cart-{}", "CloneSet", "cart", "7xk2q", "bcdfg"),
]


def pod_of(name, kind, owner, run, label="pod-template-hash"):
    return as_pod(objects.pod(name.format(run), owner=kind and (kind, owner.format(run)), labels={label: run}))


def census_of(*pods):
    census = Census()
    for pod in pods:
        census.add(pod)
    return census


@pytest.mark.parametrize(("key", "name", "kind", "owner", "earlier", "now"), RUNS)
@pytest.mark.parametrize("recase", [str, str.lower, str.upper])
def test_an_earlier_run_is_filed_where_the_next_finds_it(key, name, kind, owner, earlier, now, recase):
    pod, key = pod_of(name, kind, owner, now), f"default/{key}"
    assert pod.history_key == pod_of(name, kind, owner, earlier).history_key == key
    by_name = {"namespace": "default", "prefix": name_prefix(name.format(earlier))}
    by_owner = by_name | ({"owner_kind": kind, "owner_name": owner.format(earlier)} if kind else {})
    for labels in ({key: recase(value) for key, value in each.items()} for each in (by_name, by_owner)):
        assert census_of(pod).key_of_series(labels) == key
        assert Census().key_of_series(labels) in (key, without_kind(key))


def test_an_argo_rollout_keeps_its_history_key_and_the_workload_that_stored_ledgers_name():
    pod = pod_of("web-{}-x2k4p", "ReplicaSet", "web-{}", "6cf78c66c5", "rollouts-pod-template-hash")
    assert (pod.history_key, pod.workload) == ("default/Deployment/web", "default/ReplicaSet/web-6cf78c66c5")


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("Job", "web-migrate"),
        ("Job", "etl-shard1"),
        ("Job", "cache-facade"),
        ("StatefulSet", "db-2"),
        ("Kafka", "eu-1"),
    ],
)
def test_names_that_people_chose_are_left_whole(kind, name):
    assert as_pod(objects.pod(f"{name}-x2k4p", owner=(kind, name))).history_key == f"default/{kind}/{name}"


def test_a_label_names_the_history_key_and_draws_in_the_controllers_earlier_releases():
    labels = {"loadaware.io/workload": "Shop", "pod-template-hash": "6d4b9c7f8d"}
    pod = as_pod(objects.pod("web-6d4b9c7f8d-x2k4p", owner=("ReplicaSet", "web-6d4b9c7f8d"), labels=labels))
    assert (pod.history_key, pod.workload) == ("default/Workload/shop", "default/Deployment/web")
    assert census_of(pod).key("default", "web-5f7b8d6c9b") == pod.history_key
    assert census_of(pod).key("default", "web-5f7b8d6c9b", "ReplicaSet", "web-5f7b8d6c9b") == pod.history_key
    assert Census().key("default", "anything", "Workload", "Shop") == pod.history_key


def test_pods_that_exist_overrule_guesses():
    owners = {
        "cache-redis6-0": ("StatefulSet", "cache-redis6"),
        "bare-7c9d8b6f5d-x2k4p": ("ReplicaSet", "bare-7c9d8b6f5d"),
        "twin-0": ("StatefulSet", "twin"),
        "twin-x2k4p": ("DaemonSet", "twin"),
    }
    census = census_of(*(as_pod(objects.pod(name, owner=owner)) for name, owner in owners.items()))
    assert census.key("default", "cache-redis6") == "default/StatefulSet/cache-redis6"
    bare = "bare-7c9d8b6f5d"
    assert census.key("default", bare, "ReplicaSet", bare) == f"default/ReplicaSet/{bare}"
    assert census.key("default", "twin") is None
    assert census.key("default", "twin", "DaemonSet", "twin") == "default/DaemonSet/twin"
