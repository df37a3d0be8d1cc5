"""A small JSON client for any kind that an API server offers."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlencode

import urllib3

from tests.support.waiting import wait_for

PARALLEL_REQUESTS = 8


class ApiError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


class ApiClient:
    """Objects are named by kind ("Pod"), name and namespace. Cluster-wide kinds ignore the namespace."""

    def __init__(self, url, ca_file, token):
        self.url = url
        self.token = token
        self._http = urllib3.PoolManager(ca_certs=str(ca_file), maxsize=PARALLEL_REQUESTS, retries=False, timeout=120)
        self._resources = {}

    def _send(self, method, path, body=None, headers=None, query=None, **options):
        response = self._http.request(
            method,
            f"{self.url}{path}?{urlencode(query or {})}",
            body=None if body is None else json.dumps(body),
            headers={"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"} | (headers or {}),
            **options,
        )
        if response.status >= 300:
            raise ApiError(response.status, f"{method} {path}: {response.data.decode()}")
        return response

    def request(self, method, path, body=None, headers=None, **query):
        return self._send(method, path, body, headers, query).json()

    def _discover(self, kind):
        """Group by group, since the aggregated form is missing from the oldest Kubernetes that we support."""
        groups = self.request("GET", "/apis")["groups"]
        for prefix in (*(f"/apis/{group['preferredVersion']['groupVersion']}" for group in groups), "/api/v1"):
            # A CRD's group may have gone since the list.
            with suppress(ApiError):
                for resource in self.request("GET", prefix)["resources"]:
                    if "/" not in resource["name"]:
                        self._resources[resource["kind"]] = (prefix, resource["name"], resource["namespaced"])
        return self._resources.get(kind)

    def path(self, kind, name=None, namespace="default", subresource=None):
        known = self._resources.get(kind) or wait_for(lambda: self._discover(kind), 30, f"the kind {kind}")
        prefix, plural, namespaced = known
        scope = f"namespaces/{namespace}" if namespaced and namespace else None
        return "/".join(filter(None, [prefix, scope, plural, name, subresource]))

    def _path_of(self, manifest, subresource=None):
        metadata = manifest["metadata"]
        return self.path(manifest["kind"], metadata["name"], metadata.get("namespace", "default"), subresource)

    def get(self, kind, name, namespace="default"):
        """The object, or None if there is none."""
        try:
            return self.request("GET", self.path(kind, name, namespace))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(self, kind, namespace=None, **query):
        return self.request("GET", self.path(kind, namespace=namespace), **query)["items"]

    def watch(self, kind, namespace=None, **query):
        """Yields watch events until the server ends the stream."""
        path = self.path(kind, namespace=namespace)
        for line in self._send("GET", path, query={"watch": 1, **query}, preload_content=False):
            yield json.loads(line)

    def create(self, manifest):
        """Creates the object. A pod that is past Pending gets its status too, which the server would drop."""
        kind, namespace = manifest["kind"], manifest["metadata"].get("namespace", "default")
        created = self.request("POST", self.path(kind, namespace=namespace), manifest)
        if kind == "Pod" and manifest.get("status", {}).get("phase", "Pending") != "Pending":
            return self.patch(kind, created["metadata"]["name"], {"status": manifest["status"]}, namespace, "status")
        return created

    def create_all(self, manifests):
        """Creates many objects side by side, so in no set order."""
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            return [*pool.map(self.create, manifests)]

    def replace(self, manifest, subresource=None):
        return self.request("PUT", self._path_of(manifest, subresource), manifest)

    def patch(self, kind, name, changes, namespace="default", subresource=None):
        """A JSON merge patch."""
        path = self.path(kind, name, namespace, subresource)
        return self.request("PATCH", path, changes, {"Content-Type": "application/merge-patch+json"})

    def apply(self, manifest):
        """Server-side apply, which refuses unknown fields."""
        headers = {"Content-Type": "application/apply-patch+yaml"}
        return self.request("PATCH", self._path_of(manifest), manifest, headers, fieldManager="tests", force="true")

    def delete(self, kind, name, namespace="default", grace_seconds=0):
        return self.request("DELETE", self.path(kind, name, namespace), gracePeriodSeconds=grace_seconds)

    def placements(self, namespace=None, **query):
        """Pod name to node name, for the pods that are bound."""
        bound = self.list("Pod", namespace, fieldSelector="spec.nodeName!=", **query)
        return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in bound}

    def wait_until_bound(self, count, timeout=120, **query):
        """Waits for at least `count` bound pods, and returns `placements`."""

        def bound():
            placed = self.placements(**query)
            assert len(placed) >= count, f"{len(placed)} bound"
            return placed

        return wait_for(bound, timeout, f"{count} pods to be bound", interval=0.1 + count / 500)
