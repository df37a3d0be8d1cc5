"""The running daemon as its operator and the scheduler meet it: requests, reloads, listeners and logs."""

import json
import os
import signal
from uuid import uuid4

import pytest
import requests
import trustme

from tests.support.daemon import run_loadaware
from tests.support.objects import RESERVED, node, pod
from tests.support.process import free_port
from tests.support.waiting import wait_for

CANDIDATES = {"Pod": pod("p"), "NodeNames": ["cool", "hot", "warm"], "Nodes": None}


@pytest.fixture(autouse=True)
def three_nodes(control_plane, prometheus, exporter):
    control_plane.create_all([node(name) for name in CANDIDATES["NodeNames"]])
    for name, cpu in (("cool", 0.1), ("warm", 0.6), ("hot", 0.95)):
        exporter.set(name, cpu / RESERVED["cpu"], 0.2)
    prometheus.wait_for_scrape()


def survivors(daemon):
    # A pod that comes again is taken to have failed on our pick, so each call brings another.
    question = CANDIDATES | {"Pod": pod("p", "1m", "1Mi")}
    question["Pod"]["metadata"]["uid"] = str(uuid4())
    rejected = daemon.post("/extender/filter", question).json()["FailedAndUnresolvableNodes"]
    return [name for name in CANDIDATES["NodeNames"] if not rejected.get(name, "").startswith("Overload")]


def test_both_request_forms_bad_requests_and_a_clean_stop(control_plane, start_daemon):
    daemon = start_daemon("--log-format", "json", config={"profiles": [{"schedulerName": "default-scheduler"}]})
    daemon.wait_until_fresh(3)

    for verb in ("filter", "prioritize"):
        for body, cause in (
            (b"", "truncated"),
            (b"{not json", "JSON is malformed"),
            (b"\xff\xfe", "JSON is malformed"),
            (b"[]", "Expected `object`"),
            (b'{"NodeNames": ["cool"]}', "Pod"),
            (b'{"Pod": {}, "NodeNames": [1]}', "$.NodeNames[0]"),
            (b'{"Pod": {}}', "neither NodeNames nor Nodes"),
            (json.dumps(CANDIDATES | {"Pod": pod("p", cpu="lots")}), "lots"),
        ):
            reply = daemon.post(f"/extender/{verb}", data=body)
            assert (reply.status_code, cause in reply.text) == (400, True), reply.text
        assert daemon.post(f"/extender/{verb}", data=b" " * (17 * 2**20)).status_code == 413
        assert daemon.post(f"/extender/{verb}", data=iter([b" " * 2**20] * 17)).status_code == 413
    assert daemon.metric("loadaware_extender_bad_requests_total") == 20

    by_name = daemon.post("/extender/filter", CANDIDATES).json()
    assert by_name["NodeNames"] == ["cool"]
    assert by_name["FailedAndUnresolvableNodes"] == {"hot": "Overload: CPU would be above 80%"}
    whole = {each["metadata"]["name"]: each for each in control_plane.list("Node")}
    with_objects = {"Pod": pod("p"), "NodeNames": None, "Nodes": {"items": list(whole.values())}}
    assert daemon.post("/extender/filter", with_objects).json()["Nodes"] == {"items": [whole["cool"]]}
    scores = {each["Host"]: each["Score"] for each in daemon.post("/extender/prioritize", with_objects).json()}
    assert scores["cool"] == 100 > scores["warm"] > scores["hot"] == 0

    others = CANDIDATES | {"Pod": pod("q", scheduler="volcano")}
    assert daemon.post("/extender/filter", others).json()["NodeNames"] == CANDIDATES["NodeNames"]
    assert {each["Score"] for each in daemon.post("/extender/prioritize", others).json()} == {0}
    assert daemon.metric("loadaware_holds") == 1

    assert daemon.stop() == 0
    assert json.loads(daemon.log().splitlines()[-1])["level"] == "info"


def test_a_reload_takes_a_good_file_whole_and_a_bad_one_not_at_all(start_daemon, tmp_path):
    def limit(cpu, more=""):
        return f"profiles: [{{pluginConfig: [{{name: Overload, args: {{usageThresholds: {{cpu: {cpu}}}}}}}]}}]\n{more}"

    def swap_in(version, text):
        """As the kubelet updates a ConfigMap."""
        (tmp_path / version).mkdir()
        (tmp_path / version / "config.yaml").write_text(text)
        (tmp_path / "..data_tmp").symlink_to(version)
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")

    swap_in("first", limit(80))
    path = tmp_path / "config.yaml"
    path.symlink_to("..data/config.yaml")
    daemon = start_daemon(config=path)
    daemon.wait_until_fresh(3)
    assert survivors(daemon) == ["cool", "warm"]

    swap_in("second", limit(50))
    wait_for(lambda: survivors(daemon) == ["cool"])

    for version, more, cause in (
        ("misspelt", "extendr: {}", "extendr: unknown key; did you mean extender?"),
        ("fixed-at-start", "staleAfter: 9m", "a change to staleAfter needs a restart"),
    ):
        swap_in(version, limit(99, more))
        wait_for(lambda cause=cause: cause in daemon.log())
        assert daemon.metric("loadaware_config_last_reload_successful") == 0
        assert survivors(daemon) == ["cool"]

    swap_in("third", limit(99))
    wait_for(lambda: len(survivors(daemon)) == 3)
    assert daemon.metric("loadaware_config_last_reload_successful") == 1

    # An edit that leaves the size and the time as they were shows only on SIGHUP.
    before = path.stat()
    with path.open("r+") as file:
        file.write(limit(50))
        file.flush()
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    daemon.signal(signal.SIGHUP)
    wait_for(lambda: survivors(daemon) == ["cool"])


def test_a_real_scheduler_reaches_the_extender_over_mutual_tls(control_plane, start_daemon, tmp_path):
    authority, port = trustme.CA(), free_port()
    ca, server, client = (str(tmp_path / f"{name}.pem") for name in ("ca", "server", "client"))
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(server)
    authority.issue_cert("kube-scheduler").private_key_and_cert_chain_pem.write_to_path(client)
    files = ("--extender-cert-file", server, "--extender-key-file", server, "--extender-client-ca-file", ca)
    daemon = start_daemon("--extender-listen", f"127.0.0.1:{port}", *files)
    daemon.wait_until_fresh(3)
    url = f"https://127.0.0.1:{port}"

    with pytest.raises(requests.ConnectionError):
        requests.post(f"{url}/extender/filter", json=CANDIDATES, verify=ca, timeout=30)
    assert requests.get(f"{url}/metrics", verify=ca, cert=client, timeout=30).status_code == 404

    flags = ("--ca-file", ca, "--cert-file", client, "--key-file", client)
    control_plane.start_scheduler(run_loadaware("scheduler-config", "--url", url, *flags).stdout)
    control_plane.create(pod("p"))
    assert control_plane.wait_until_bound(1) == {"p": "cool"}
    assert daemon.metric("loadaware_decisions_total") == 1
