"""Runs the commands of docs/rollout.md as the page has them: the steps in order, then their ways back in reverse."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from loadaware.usage.queries import CPU_SECONDS, WORKING_SET
from tests.support.api_client import ApiError
from tests.support.chart import LocalPod, Release
from tests.support.objects import deployment, node, running_status
from tests.support.process import ROOT, free_port
from tests.support.programs import program
from tests.support.waiting import wait_for

PAGE = (ROOT / "docs" / "rollout.md").read_text()


def blocks(back):
    """The blocks that do the steps, or that undo them: their commands, and the output that the page promises."""
    found = []
    for mark, language, text in re.findall(r"(\*\*Way back:\*\*\s+)?```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if language == "sh":
            found.append([bool(mark), re.split(r"(?<!\\)\n", text.strip()), ""])
        else:
            found[-1][-1] = text
    return [block for undoes, *block in found if undoes == back]


def shows(output, promised):
    """Line by line, with any numbers and any padding."""
    patterns = (r"\s+".join(re.escape(word) for word in line.split()) for line in promised.splitlines())
    return all(re.search(rf"^{re.sub(r'[0-9]+', '[0-9]+', pattern)}$", output, re.MULTILINE) for pattern in patterns)


class Terminal:
    """A user's shell. While a command runs, it also does a kubelet's work for the chart's pods."""

    def __init__(self, control_plane, prometheus, directory):
        self._api, self._directory = control_plane, directory
        self._replica, self._template_hash = None, None
        # The pods stay unbound, so that the API server never dials a kubelet for the hook's log.
        surroundings = {"steering": Release(control_plane, directory).loopback_webhook, "nodeSelector": {"no": "node"}}
        (directory / "values.json").write_text(json.dumps(surroundings | {"extraArgs": ["--poll-interval=0.5s"]}))
        helm = directory / "helm"
        more = f'[ "$1" = install ] && set -- "$@" --values={directory}/values.json'
        helm.write_text(f'#!/bin/sh\n{more}\nexec {program("helm")} "$@"\n')
        helm.chmod(0o755)
        path = [directory, Path(program("kubectl")).parent, Path(sys.executable).parent, os.environ["PATH"]]
        self._variables = {
            "PATH": os.pathsep.join(map(str, path)),
            "KUBECONFIG": str(control_plane.kubeconfig),
            "KUBECACHEDIR": str(directory / "cache"),
            "IMAGE": "images.test/loadaware",
            "PROMETHEUS": prometheus.url,
        }

    def run(self, command):
        # With no kubelet the plugin can neither forward a port nor exec, so it gets the daemon's address and settings.
        url = self._replica.url if self._replica else f"http://127.0.0.1:{free_port()}"
        inside = self._replica.environment if "doctor" in command else {}
        environment = os.environ | inside | self._variables | {"LOADAWARE_URL": url}
        log = self._directory / "output"
        with log.open("w") as file:
            shell = subprocess.Popen(["bash", "-ec", command], cwd=ROOT, env=environment, stdout=file, stderr=file)
        try:
            wait_for(lambda: self._start_new_pods() or shell.poll() is not None, 120, command, interval=0.2)
        finally:
            shell.kill()
        assert shell.returncode == 0, f"{command}\n{log.read_text()}"
        return log.read_text()

    def _start_new_pods(self):
        for pod in self._api.list("Pod", Release.namespace, fieldSelector="status.phase=Pending"):
            labels, status = pod["metadata"]["labels"], running_status(pod["spec"]["containers"])
            if "loadaware.io/placeholder" in labels:
                continue
            if "job-name" in labels:
                LocalPod(self._api, pod, Release.namespace, self._directory)
                status = {"phase": "Succeeded"}
            elif labels["pod-template-hash"] != self._template_hash:
                # One process stands for both replicas, since the webhook has one port here.
                if self._replica:
                    self._replica.stop()
                self._replica = LocalPod(self._api, pod, Release.namespace, self._directory)
                self._template_hash = labels["pod-template-hash"]
            with suppress(ApiError):
                self._api.patch("Pod", pod["metadata"]["name"], {"status": status}, Release.namespace, "status")

    def follow(self, commands, promised):
        *first, last = commands
        for command in first:
            self.run(command)
        # As a reader would, ask again until the cluster has caught up.
        wait_for(lambda: self._check(last, promised), 60, last)

    def _check(self, command, promised):
        assert shows(output := self.run(command), promised), output
        return True


def test_every_step_has_a_way_back_and_says_what_it_shows():
    steps = re.findall(r"^## \d\. .*?(?=^## )", PAGE, re.DOTALL | re.MULTILINE)
    assert len(steps) == len(blocks(back=True)) == sum("```text" in step for step in steps) == 5


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_guide_works_as_written(control_plane, controller_manager, kubelet, prometheus, tmp_path):
    def placeholders():
        return control_plane.list("Deployment", Release.namespace, labelSelector="loadaware.io/placeholder")

    control_plane.start_scheduler()
    control_plane.create_namespace("shop")
    for name in ("a", "b"):
        control_plane.create(node(name, labels={"pool": "general"}))
        prometheus.exporter.set(name, cpu=0.3, mem=0.3)
    control_plane.create(deployment("web", 2, namespace="shop"))
    for name in control_plane.wait_until_bound(2):
        container = {"namespace": "shop", "pod": name, "container": "app", "image": "app"}
        prometheus.exporter.set_series(CPU_SECONDS, lambda now: now / 10, **container)
        prometheus.exporter.set_series(WORKING_SET, 2**26, **container)
    terminal = Terminal(control_plane, prometheus, tmp_path)

    install, *steps = blocks(back=False)
    terminal.follow(*install)
    control_plane.patch("Deployment", "web", {"spec": {"replicas": 3}}, "shop")
    for step in steps:
        terminal.follow(*step)
    wait_for(placeholders)

    *ways_back, uninstall = reversed(blocks(back=True))
    for way_back in ways_back:
        terminal.follow(*way_back)
    wait_for(lambda: not placeholders())
    terminal.run("kubectl -n shop rollout restart deployment/web && kubectl -n shop rollout status deployment/web")
    wait_for(
        lambda: {pod["spec"]["schedulerName"] for pod in control_plane.list("Pod", "shop")} == {"default-scheduler"}
    )
    terminal.follow(*uninstall)
    assert control_plane.list("MutatingWebhookConfiguration") == control_plane.list("Deployment", "loadaware") == []
