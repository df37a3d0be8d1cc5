"""Stands in for the kubelets, which cannot run in a test."""

import threading
from concurrent.futures import ThreadPoolExecutor

import urllib3

from tests.support.api_client import ApiError
from tests.support.objects import running_status


class Kubelet:
    """Marks bound pods Running and Ready, and finishes their deletion.

    Set `ignore` to a function of a pod to leave some pods as they are.
    """

    def __init__(self, api):
        self.ignore = lambda pod: False
        self._api = api
        self._stopped = threading.Event()
        self._work = ThreadPoolExecutor(1, "kubelet").submit(self._run)

    def _run(self):
        resume = {}
        while not self._stopped.is_set():
            try:
                for event in self._api.watch("Pod", fieldSelector="spec.nodeName!=", timeoutSeconds=1, **resume):
                    if event["type"] == "ERROR":
                        resume = {}
                        break
                    if event["type"] != "DELETED" and not self.ignore(event["object"]):
                        self._sync(event["object"])
                    resume = {"resourceVersion": event["object"]["metadata"]["resourceVersion"]}
            except (ApiError, urllib3.exceptions.HTTPError):
                # The API server is restarting: begin again from its whole state.
                resume = {}
                self._stopped.wait(0.2)

    def _sync(self, pod):
        metadata = pod["metadata"]
        name, namespace = metadata["name"], metadata["namespace"]
        try:
            if "deletionTimestamp" in metadata:
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                self._api.request("DELETE", self._api.path("Pod", name, namespace), options)
            elif pod["status"]["phase"] == "Pending":
                # With the version, a status that the test has set in the meantime is not overwritten.
                unchanged = {"resourceVersion": metadata["resourceVersion"]}
                changes = {"metadata": unchanged, "status": running_status(pod["spec"]["containers"])}
                self._api.patch("Pod", name, changes, namespace, "status")
        except ApiError as error:
            gone_or_changed = error.status in (404, 409)
            if not gone_or_changed:
                raise

    def stop(self):
        self._stopped.set()
        self._work.result()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
