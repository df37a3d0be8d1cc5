"""Keeps the ledger in one ConfigMap, which every replica watches and only the leader writes."""

from collections.abc import Iterable
from typing import Final

import msgspec

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.decoding import decode_reply
from loadaware.base.kube.errors import KubeError
from loadaware.core.cluster import wire
from loadaware.core.cluster.mirror import Store
from loadaware.eviction.evictor import Evictor
from loadaware.eviction.ledger import Ledger, decode_ledger

KEY: Final = "ledger.json"
_TIMEOUT: Final = 5.0


class _ConfigMap(wire.Object):
    data: dict[str, str] | None = None


class LedgerStore(Store[_ConfigMap]):
    """When someone else writes, `evictor.ledger` becomes a new object, which tells a pass that its plan is void."""

    def __init__(self, evictor: Evictor, kube: KubeApi, namespace: str, name: str) -> None:
        super().__init__(_ConfigMap)
        self.name = name
        self.collection = f"/api/v1/namespaces/{namespace}/configmaps"
        # Why the stored text cannot be used. It is then never overwritten.
        self.unreadable = ""
        self._evictor = evictor
        self._kube = kube
        self._metadata: wire.Metadata | None = None
        self._serial = 0
        self._stored = self._sent = _text(Ledger())

    @property
    def behind(self) -> bool:
        """Whether the ledger in memory has changes that are not stored."""
        return _text(msgspec.structs.replace(self._evictor.ledger, serial=self._serial)) != self._stored

    def known(self) -> Iterable[str]:
        return [self.key(self._metadata)] if self._metadata else []

    def set(self, item: _ConfigMap) -> None:
        text, same_object = (item.data or {}).get(KEY, ""), self._metadata and self._metadata.uid == item.metadata.uid
        try:
            ledger = decode_ledger(text)
        except ValueError as error:
            # Whoever repairs it does not know our serial, so the next one that can be read is believed.
            self._metadata, self._serial, self.unreadable = item.metadata, 0, str(error)
            return
        if same_object and ledger.serial < self._serial:
            return
        ours = text in (self._sent, self._stored)
        self._metadata, self._serial, self._stored, self.unreadable = item.metadata, ledger.serial, text, ""
        if not ours:
            self._evictor.adopt(ledger)

    def delete(self, key: str) -> None:
        """What we remember still holds, and the next save puts it back."""
        self._metadata, self.unreadable = None, ""
        self._stored = _text(Ledger(serial=self._serial))

    async def save(self) -> None:
        """Raises KubeError, with status 409 if someone else wrote first."""
        ledger, path = self._evictor.ledger, f"{self.collection}/{self.name}"
        ledger.serial = self._serial + 1
        self._sent = _text(ledger)
        metadata = self._metadata or wire.Metadata(self.name, labels={"app.kubernetes.io/managed-by": "loadaware"})
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {KEY: self._sent}}
        # The metadata has the resourceVersion that we last saw, which makes the write conditional.
        method, target = ("PUT", path) if self._metadata else ("POST", self.collection)
        try:
            self._take(await self._kube.request(method, target, body=body, timeout=_TIMEOUT))
        except KubeError as error:
            if error.status == 409:
                # Whatever is stored is the truth, even if it looks older, as after etcd was restored.
                current = await self._kube.request("GET", path, timeout=_TIMEOUT)
                self._serial = 0
                self._take(current)
            raise

    def _take(self, reply: bytes) -> None:
        self.set(decode_reply(reply, _ConfigMap, "a ConfigMap"))


def _text(ledger: Ledger) -> str:
    return msgspec.json.encode(ledger).decode()
