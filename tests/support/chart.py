"""Runs Helm on the chart, and runs the chart's pod as local processes."""

import base64
import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.daemon import LOADAWARE, with_patience
from tests.support.process import ROOT, Process, answers, free_port
from tests.support.programs import program
from tests.support.waiting import wait_for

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


class Release:
    """The release `loadaware`, in a namespace of that name that admits only restricted pods."""

    namespace = "loadaware"

    def __init__(self, control_plane, directory):
        self._api, self._directory = control_plane, directory
        self._cluster = [f"--kubeconfig={control_plane.kubeconfig}", f"--namespace={self.namespace}"]
        self.webhook_port = free_port()
        # The API server must never dial a Service's address, which is not ours on this machine.
        self.loopback_webhook = {"port": self.webhook_port, "url": f"https://127.0.0.1:{self.webhook_port}"}
        control_plane.create_namespace(self.namespace, {"pod-security.kubernetes.io/enforce": "restricted"})

    def apply(self, values, *flags):
        """Installs or upgrades, and gives the notes."""
        values = values | {"steering": values.get("steering", {}) | self.loopback_webhook}
        return helm("upgrade", "--install", "loadaware", CHART, *self._cluster, *flags, values=values)

    def get(self, kind, name="loadaware"):
        return self._api.get(kind, name, self.namespace)

    def template(self):
        return self.get("Deployment")["spec"]["template"]

    def start_replica(self, template=None):
        return LocalPod(self._api, template or self.template(), self.namespace, self._directory)

    def uninstall(self):
        """Gives the log of the hook's pod. That needs the Job controller, and values that keep the pod unbound."""
        command = [program("helm"), "uninstall", "loadaware", *self._cluster]
        with ThreadPoolExecutor(1) as pool:
            done = pool.submit(subprocess.run, command, capture_output=True, text=True, timeout=240)
            (hook,) = wait_for(lambda: self._api.list("Pod", self.namespace, labelSelector="job-name"), what="the hook")
            log = LocalPod(self._api, hook, self.namespace, self._directory).log
            finished = {"status": {"phase": "Succeeded"}}
            self._api.patch("Pod", hook["metadata"]["name"], finished, self.namespace, "status")
        assert done.result().returncode == 0, done.result().stderr
        return log


class LocalPod:
    """Does a kubelet's work for one pod, with the checkout's code for the image.

    Only the surroundings change: volumes become folders, the pod's ports become free loopback ones, and the service
    account's token comes in a kubeconfig file.
    """

    def __init__(self, control_plane, pod, namespace, directory):
        self._api, self._namespace = control_plane, namespace
        self._directory = Path(tempfile.mkdtemp(prefix="pod-", dir=directory))
        spec = pod["spec"]
        self._kubeconfig = control_plane.kubeconfig_for(spec["serviceAccountName"], namespace)
        self._ports = {2020: free_port(), 2021: free_port()}
        self.url = f"http://127.0.0.1:{self._ports[2020]}"
        self.extender_address = f"127.0.0.1:{self._ports[2021]}"
        for volume in spec.get("volumes", ()):
            self.fill(volume, pod["metadata"])
        for container in spec.get("initContainers", ()):
            self._run_to_end(container)
        self._container, *sidecars = spec["containers"]
        self.environment = self._environment(self._container)
        if spec.get("restartPolicy") == "Never":
            self.log = self._run_to_end(self._container)
            return
        self.daemon = self._start_loadaware(self._container)
        if hook := self._container.get("lifecycle", {}).get("postStart"):
            name, *arguments = self._localised(self._container, hook["exec"]["command"])
            assert name == "loadaware" and self.exec(*arguments).returncode == 0
        self.ready_before_scheduler = answers(f"{self.url}/readyz")
        self.scheduler = self._start_scheduler(sidecars[0]) if sidecars else None
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            url = self.url + self._container[probe]["httpGet"]["path"]
            self.daemon.wait_until(lambda url=url: answers(url), probe)

    def fill(self, volume, metadata):
        folder, files = self._directory / volume["name"], {}
        folder.mkdir(exist_ok=True)
        if "downwardAPI" in volume:
            annotations = {f"metadata.annotations['{key}']": text for key, text in metadata["annotations"].items()}
            files = {
                each["path"]: annotations[each["fieldRef"]["fieldPath"]] for each in volume["downwardAPI"]["items"]
            }
        elif "secret" in volume:
            data = self._api.get("Secret", volume["secret"]["secretName"], self._namespace)["data"]
            files = {name: base64.b64decode(value).decode() for name, value in data.items()}
        for name, text in files.items():
            (folder / name).write_text(text.replace("/etc/loadaware/", f"{self._directory}/"))

    def _localised(self, container, settings):
        mounts = [each for each in container.get("volumeMounts", ()) if each["mountPath"].startswith("/etc/")]
        changes = {mount["mountPath"]: str(self._directory / mount["name"]) for mount in mounts}
        changes |= {"$(POD_IP)": "127.0.0.1", "=:": "=127.0.0.1:"}
        for old, new in changes.items():
            settings = [each.replace(old, new) for each in settings]
        return [self._with_local_port(each) for each in settings]

    def _with_local_port(self, argument):
        rest, _, port = argument.rpartition(":")
        return f"{rest}:{self._ports[int(port)]}" if port in map(str, self._ports) else argument

    def _start_loadaware(self, container):
        command = [*LOADAWARE, *self._localised(container, container["args"])]
        return Process(container["name"], command, self._directory, env=self._environment(container))

    def _run_to_end(self, container):
        with self._start_loadaware(container) as process:
            assert process.popen.wait(120) == 0, process.tail()
        return process.log()

    def _environment(self, container):
        variables = [f"{each['name']}={each['value']}" for each in container.get("env", ()) if "value" in each]
        local = dict(each.split("=", 1) for each in self._localised(container, variables))
        return local | {"KUBECONFIG": str(self._kubeconfig)}

    def stop(self):
        for process in filter(None, [self.scheduler, self.daemon]):
            process.stop()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(requests.get(f"{self.url}/metrics", timeout=60).text)
        samples = (sample for family in families for sample in family.samples)
        return next(sample.value for sample in samples if (sample.name, sample.labels) == (name, labels))

    def exec(self, *arguments):
        """As `kubectl exec` runs loadaware in the daemon's container."""
        environment = os.environ | self.environment
        return subprocess.run([*LOADAWARE, *arguments], env=environment, capture_output=True, text=True, timeout=120)

    def _start_scheduler(self, container):
        configuration, *flags = self._localised(container, container["args"])
        settings = with_patience(yaml.safe_load(Path(configuration.removeprefix("--config=")).read_text()))
        return self._api.start_scheduler(settings, *flags, kubeconfig=self._kubeconfig, leader_elect=True)

    def assert_never_refused(self):
        for process in filter(None, [self.daemon, self.scheduler]):
            assert "is forbidden" not in process.log()
