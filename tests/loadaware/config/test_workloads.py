import json

import pytest
import yaml

from loadaware.base.errors import ConfigError
from loadaware.config.workloads import read_workload
from loadaware.core.cluster.records import pod_record
from tests.support.objects import deployment, pod

WEB = deployment("web", 3, 0.5)
TEMPLATE = WEB["spec"]["template"]
ROLLOUT = WEB | {
    "apiVersion": "argoproj.io/v1alpha1",
    "kind": "Rollout",
    "spec": WEB["spec"] | {"strategy": {"canary": {}}},
}
JOB = {"kind": "Job", "metadata": {"name": "j"}, "spec": {"parallelism": 9, "completions": 2, "template": TEMPLATE}}
SERVICE = {"kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}}
NIGHTLY = {
    "kind": "CronJob",
    "metadata": {"name": "nightly"},
    "spec": {"jobTemplate": {"spec": {"template": WEB["spec"]["template"]}}},
}


@pytest.mark.parametrize(
    ("text", "workload", "replicas"),
    [
        (yaml.safe_dump(pod("p", 0.5)), "default/Pod/p", 1),
        (json.dumps(pod("p", 0.5), indent=2), "default/Pod/p", 1),
        (yaml.safe_dump_all([SERVICE, WEB]), "default/Deployment/web", 3),
        (yaml.safe_dump({"kind": "List", "items": [WEB, SERVICE]}), "default/Deployment/web", 3),
        (yaml.safe_dump(NIGHTLY), "default/CronJob/nightly", 1),
        (yaml.safe_dump(ROLLOUT), "default/Rollout/web", 3),
        (yaml.safe_dump(JOB), "default/Job/j", 2),
    ],
)
def test_the_pod_is_found(tmp_path, text, workload, replicas):
    (tmp_path / "file").write_text(text)
    found = read_workload(tmp_path / "file")
    record = pod_record(found.pod)
    assert (record.workload, found.replicas, record.demand.requests["cpu"]) == (workload, replicas, 500)


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ([SERVICE], "found 0"),
        ([WEB, NIGHTLY], "found 2"),
        ([SERVICE, pod("p", 0.5) | {"kind": "pod"}], r"found 0 in \['Service', 'pod'\]"),
        ([pod("p", "half")], "half"),
        ([WEB | {"kind": "deployment"}], "apps/v1 has no kind deployment; did you mean Deployment"),
        (
            [WEB | {"spec": {"Replicas": 12, "template": TEMPLATE}}],
            "spec.Replicas is not a known key; did you mean rep",
        ),
        ([WEB | {"spec": {"nodeSelector": {}, "template": TEMPLATE}}], "spec.nodeSelector is not a known key"),
        ([ROLLOUT | {"spec": {"Replicas": 12, "template": TEMPLATE}}], "spec.Replicas is not a known key"),
        ([{"kind": "Pod", "spec": {"containers": [{"resources": {"request": {}}}]}}], r"\[0\].resources.request is"),
        ([WEB | {"spec": {"replicas": -1, "template": TEMPLATE}}], "asks for -1 replicas"),
        ([{"kind": "Pod", "spec": {}}], "no containers"),
        ([{"kind": "Pod", "spec": {"containers": {"name": "a"}}}], r"\$\.spec\.containers"),
    ],
)
def test_a_file_without_one_usable_pod_is_refused(tmp_path, documents, message):
    (tmp_path / "file").write_text(yaml.safe_dump_all(documents))
    with pytest.raises(ConfigError, match=message):
        read_workload(tmp_path / "file")


def test_an_emoji_that_json_wrote_as_two_escapes_is_read(tmp_path):
    path = tmp_path / "pod.json"
    path.write_text(r'{"metadata": {"annotations": {"a": "\ud83d\ude80"}}, "spec": {"containers": [{}]}}')
    assert read_workload(path).pod.metadata.annotations == {"a": "\N{ROCKET}"}


def test_nulls_and_dates_mean_what_they_do_to_the_api_server(tmp_path):
    (tmp_path / "pod.yaml").write_text(
        "metadata: {namespace: null, annotations: {empty: null, built: 2025-03-01}, labels: {tier: ~}}\n"
        "spec: {nodeName: null, containers: [{name: a, resources: {limits: {cpu: null}, requests: null}}]}"
    )
    record = pod_record(read_workload(tmp_path / "pod.yaml").pod)
    assert (record.annotations, record.labels) == ({"empty": "", "built": "2025-03-01"}, {"tier": ""})
    assert (record.namespace, record.demand.limits) == ("default", {})
