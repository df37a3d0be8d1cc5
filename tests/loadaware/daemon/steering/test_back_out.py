"""Races that a real API server cannot be made to lose on demand."""

import json

import pytest

from loadaware.base.kube.errors import KubeError
from loadaware.daemon.steering.back_out import back_out
from tests.support.objects import pod


def version(number, **fields):
    manifest = pod("p", scheduler="ours", owner=("ReplicaSet", "web"), **fields)
    manifest["metadata"]["resourceVersion"] = str(number)
    return manifest


class ChangesAfterTheList:
    def __init__(self, now):
        self._now, self.deleted = now, False

    async def get_dated(self, path, **_):
        return json.dumps({"metadata": {}, "items": [version(1)] if "/pods" in path else []}).encode(), None

    async def request(self, method, path, body=None):
        if "/pods/" not in path:
            return json.dumps({"metadata": {"uid": "uid-web"}, "spec": {}}).encode()
        if isinstance(self._now, int):
            raise KubeError("refused", status=self._now)
        if method == "DELETE":
            if body["preconditions"]["resourceVersion"] != self._now["metadata"]["resourceVersion"]:
                raise KubeError("the object has been modified", status=409)
            self.deleted = True
        return json.dumps(self._now).encode()


@pytest.mark.parametrize(
    ("now", "actions"),
    [(version(2, node="a"), []), (version(2, labels={"edited": "yes"}), ["deleted"]), (404, []), (403, ["failed"])],
    ids=["bound", "edited", "gone", "forbidden"],
)
async def test_a_pod_is_deleted_only_if_it_is_still_unbound(now, actions):
    kube = ChangesAfterTheList(now)
    assert [each.action async for each in back_out(kube, ["ours"], None, dry_run=False)] == actions
    assert kube.deleted == (actions == ["deleted"])
