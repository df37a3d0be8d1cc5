"""Runs Helm on the chart, and runs the chart's pod as local processes."""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.daemon import with_patience
from tests.support.process import ROOT, Process, answers, free_port
from tests.support.programs import program

CHART = ROOT / "deploy" / "helm" / "loadaware"


class HelmError(Exception):
    pass


def helm(*arguments, values):
    command = [program("helm"), *map(str, arguments), "--values=-"]
    result = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, timeout=120)
    if result.returncode:
        raise HelmError(result.stdout + result.stderr)
    return result.stdout


def render(values, *flags, release="loadaware", namespace="loadaware"):
    """The chart's objects, by kind and name."""
    text = helm("template", release, CHART, f"--namespace={namespace}", *flags, values=values)
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


class LocalPod:
    """Does a kubelet's work for one replica, with the checkout's code for the image.

    Only the surroundings change: volumes become folders, the pod's ports become free loopback ones, and the service
    account's token comes in a kubeconfig file.
    """

    def __init__(self, control_plane, deployment, directory):
        self._api = control_plane
        self._namespace = deployment["metadata"]["namespace"]
        self._directory = directory
        spec = deployment["spec"]["template"]["spec"]
        self._kubeconfig = control_plane.kubeconfig_for(spec["serviceAccountName"], self._namespace)
        self._ports = {2020: free_port(), 2021: free_port()}
        self.url = f"http://127.0.0.1:{self._ports[2020]}"
        self.extender_address = f"127.0.0.1:{self._ports[2021]}"
        for volume in spec["volumes"]:
            self._fill(volume)
        for container in spec.get("initContainers", []):
            with self._start_loadaware(container) as process:
                assert process.popen.wait(120) == 0, process.tail()
        daemon, *sidecars = spec["containers"]
        self.daemon, self._daemon_environment = self._start_loadaware(daemon), self._environment(daemon)
        self.scheduler = self._start_scheduler(sidecars[0]) if sidecars else None
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            url = self.url + daemon[probe]["httpGet"]["path"]
            self.daemon.wait_until(lambda url=url: answers(url), probe)

    def _fill(self, volume):
        folder, files = self._directory / volume["name"], {}
        folder.mkdir(parents=True)
        if "configMap" in volume:
            files = self._api.get("ConfigMap", volume["configMap"]["name"], self._namespace)["data"]
        elif "secret" in volume:
            data = self._api.get("Secret", volume["secret"]["secretName"], self._namespace)["data"]
            files = {name: base64.b64decode(value).decode() for name, value in data.items()}
        for name, text in files.items():
            (folder / name).write_text(text.replace("/etc/loadaware/", f"{self._directory}/"))

    def _localised(self, container, settings):
        changes = {mount["mountPath"]: str(self._directory / mount["name"]) for mount in container["volumeMounts"]}
        changes |= {"$(POD_IP)": "127.0.0.1", "=:": "=127.0.0.1:"}
        for old, new in changes.items():
            settings = [each.replace(old, new) for each in settings]
        return [self._with_local_port(each) for each in settings]

    def _with_local_port(self, argument):
        rest, _, port = argument.rpartition(":")
        return f"{rest}:{self._ports[int(port)]}" if port in map(str, self._ports) else argument

    def _start_loadaware(self, container):
        command = [sys.executable, "-m", "loadaware", *self._localised(container, container["args"])]
        return Process(container["name"], command, self._directory, env=self._environment(container))

    def _environment(self, container):
        variables = [f"{each['name']}={each['value']}" for each in container.get("env", ()) if "value" in each]
        local = dict(each.split("=", 1) for each in self._localised(container, variables))
        return local | {"KUBECONFIG": str(self._kubeconfig)}

    def exec(self, *arguments):
        """As `kubectl exec` runs loadaware in the daemon's container."""
        command, environment = [sys.executable, "-m", "loadaware", *arguments], os.environ | self._daemon_environment
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

    def _start_scheduler(self, container):
        configuration, *flags = self._localised(container, container["args"])
        settings = with_patience(yaml.safe_load(Path(configuration.removeprefix("--config=")).read_text()))
        return self._api.start_scheduler(settings, *flags, kubeconfig=self._kubeconfig, leader_elect=True)
