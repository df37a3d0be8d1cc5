"""`loadaware doctor` against the real API server and Prometheus."""

import json
import re

import pytest
import yaml

from tests.support.daemon import run_loadaware
from tests.support.objects import node, pod
from tests.support.process import free_port
from tests.support.waiting import wait_for


@pytest.fixture
def doctor(control_plane, prometheus):
    def run(*flags):
        reach = ["--kubeconfig", control_plane.kubeconfig, "--prometheus", prometheus.url]
        return run_loadaware("doctor", *reach, "--listen", f"127.0.0.1:{free_port()}", *flags, check=False)

    return run


@pytest.fixture
def two_nodes(control_plane, exporter, prometheus):
    for name, use in (("a", 0.2), ("b", 0.6)):
        control_plane.create(node(name))
        exporter.set(name, cpu=use, mem=use)
    prometheus.wait_for_scrape()


def faults(result):
    """By check."""
    reply, found = json.loads(result.stdout), {}
    for each in reply["findings"]:
        if not each["ok"]:
            assert each["fix"]
            found.setdefault(each["check"], []).append(each)
    assert result.returncode == bool(found) != reply["ok"]
    return found


def test_a_sound_set_up_passes_every_check_and_is_left_unchanged(doctor, two_nodes, control_plane):
    result = doctor()
    assert result.returncode == 0, result.stdout + result.stderr
    passed = set(re.findall(r"^ok +(\S+)", result.stdout, re.MULTILINE))
    assert passed >= {"config", "cluster", "crd", "rbac", "source", "auth", "query", "units", "sample-age", "join"}
    assert re.search(r"^note +daemon +no daemon is at", result.stdout, re.MULTILINE)
    assert control_plane.list("NodeScore") == []


def test_one_run_finds_every_fault(doctor, control_plane, exporter, prometheus):
    control_plane.delete_crd()
    control_plane.create_all([node("a"), node("unscraped")])
    exporter.set("a", cpu=0.2, mem=45)
    prometheus.wait_for_scrape()
    extender = [f"--extender-{name}-file=absent.pem" for name in ("cert", "key", "client-ca")]
    extender.append(f"--extender-listen=127.0.0.1:{free_port()}")
    found = faults(doctor("--url", f"127.0.0.1:{free_port()}", "--namespace", "misspelt", *extender, "-o", "json"))
    assert found.keys() == {"config", "cluster", "crd", "join", "units", "daemon"}
    assert "absent.pem" in found["config"][0]["message"] and "misspelt" in found["cluster"][0]["message"]
    assert "deploy/crd.yaml" in found["crd"][0]["fix"] and "unscraped" in found["join"][0]["message"]


def test_a_bad_file_or_refused_credentials_get_a_fix_and_no_traceback(doctor, control_plane, two_nodes, tmp_path):
    (tmp_path / "bad.yaml").write_text("pollIntervall: 5s\n")
    result = doctor("--config", tmp_path / "bad.yaml")
    assert result.returncode == 1 and "did you mean pollInterval" in result.stdout and "Fix: " in result.stdout

    (tmp_path / "kubeconfig").write_text(control_plane.kubeconfig.read_text().replace(control_plane.token, "expired"))
    result = doctor("--kubeconfig", tmp_path / "kubeconfig", "-o", "json")
    assert [each["fix"][:27] for each in faults(result)["cluster"]] == ["The credentials are refused"]
    assert faults(result).keys() == {"cluster"} and "expired" not in result.stdout + result.stderr


def test_the_printed_rules_are_enough_for_the_daemon_which_reports_one_that_goes(
    doctor, two_nodes, control_plane, start_daemon
):
    kubeconfig = control_plane.kubeconfig_for("doctor")
    flags = ["--leader-elect", "--eviction", "enforce"]
    rules = {"Role": [], "ClusterRole": []}
    for each in faults(doctor("--kubeconfig", kubeconfig, *flags, "-o", "json"))["rbac"]:
        kind, rule = re.fullmatch(r"Add to a (\w+) .*?: (\{.*)", each["fix"]).groups()
        rules[kind].append(yaml.safe_load(rule))

    def grant(kind, granted):
        group, subject = (
            "rbac.authorization.k8s.io",
            {"kind": "ServiceAccount", "name": "doctor", "namespace": "default"},
        )
        head = {"apiVersion": f"{group}/v1", "metadata": {"name": "doctor"}}
        control_plane.apply(head | {"kind": kind, "rules": granted})
        role = {"apiGroup": group, "kind": kind, "name": "doctor"}
        control_plane.apply(head | {"kind": f"{kind}Binding", "roleRef": role, "subjects": [subject]})

    grant("Role", rules["Role"])
    grant("ClusterRole", [rule for rule in rules["ClusterRole"] if rule["resources"] != ["pods/eviction"]])
    daemon = start_daemon(*flags, kubeconfig=kubeconfig)
    wait_for(lambda: daemon.metric("loadaware_findings", check="rbac") == 1)
    wait_for(lambda: "create on pods/eviction is not allowed" in daemon.log())

    grant("ClusterRole", rules["ClusterRole"])
    wait_for(lambda: (control_plane.get("NodeScore", "default") or {}).get("status"))
    wait_for(lambda: daemon.metric("loadaware_findings") == 0)
    assert faults(doctor("--kubeconfig", kubeconfig, *flags, "--url", daemon.url, "-o", "json")) == {}


def test_pods_with_no_scheduler_are_a_fault_until_one_calls_and_then_explain_says_why(
    doctor, two_nodes, control_plane, start_daemon
):
    daemon = start_daemon()
    assert daemon.metric("loadaware_findings", check="scheduler") == 0
    control_plane.create(pod("p", scheduler="loadaware"))
    wait_for(lambda: daemon.metric("loadaware_findings", check="scheduler") == 1)
    wait_for(lambda: "for the scheduler loadaware, and no scheduler is calling us" in daemon.log())
    # Found through --listen, as it is beside a daemon with the same flags.
    (fault,) = faults(doctor("--listen", daemon.address, "-o", "json"))["scheduler"]
    assert "--scheduler-name loadaware" in fault["fix"]

    daemon.start_scheduler("--scheduler-name", "loadaware")
    assert control_plane.wait_until_bound(1) == {"p": "a"}
    wait_for(lambda: daemon.metric("loadaware_findings", check="scheduler") == 0)
    wait_for(lambda: daemon.metric("loadaware_placements_total", outcome="followed") == 1)
    assert "bound to a, which we picked" in run_loadaware("explain", "default/p", "--url", daemon.url).stdout


def test_a_follower_answers_for_the_replica_that_the_scheduler_calls(doctor, two_nodes, start_daemon):
    def start():
        address = f"127.0.0.1:{free_port()}"
        return start_daemon("--leader-elect", "--advertise-address", address, address=address)

    leader = start()
    wait_for(lambda: leader.metric("loadaware_leader") == 1)
    follower = start()
    leader.post("/extender/prioritize", {"Pod": pod("p"), "NodeNames": ["a", "b"]}).raise_for_status()
    reply = wait_for(lambda: follower.get("/api/v1/decisions/default/p") or None)
    assert reply.json()["decision"]["pick"]["name"] == "a"
    assert re.search(r"^ok +scheduler +a scheduler last called", doctor("--url", follower.url).stdout, re.MULTILINE)
