"""Keeps the webhook's Secret, its caBundle and the certificate that it serves in step.

Every replica does so, with no leader: each write names the version that it read, and the loser of a race reads again.
"""

import asyncio
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Final

import msgspec
from prometheus_client import Gauge

from loadaware.base.findings import Finding
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.decoding import decode
from loadaware.base.kube.errors import KubeError
from loadaware.config.steering import WebhookSettings
from loadaware.core.cluster import wire
from loadaware.core.cluster.mirror import Mirror
from loadaware.daemon.job import Job
from loadaware.daemon.steering.issuing import is_due, issue
from loadaware.daemon.steering.registration import REGISTRATIONS, Registration
from loadaware.daemon.tls import ServedCertificate
from loadaware.daemon.watching.watches import Watches

_RETRY_SECONDS: Final = 10.0
_LONGEST_REST: Final = 3600.0
# If another tool keeps taking caBundle out, we must not fight it at full speed.
_SHORTEST_REST: Final = 0.5
_FIX: Final = (
    "Run `helm upgrade` to restore the Secret, the MutatingWebhookConfiguration and the roles. "
    "A Secret of your own needs tls.crt and tls.key, in PEM."
)


class _Secret(wire.Object):
    data: dict[str, bytes] = msgspec.field(default_factory=dict)


class WebhookCertificate(ServedCertificate, Job):
    def __init__(
        self, settings: WebhookSettings, kube: KubeApi, watches: Watches, namespace: str, expiry: Gauge
    ) -> None:
        super().__init__("webhook", expiry)
        self._settings, self._kube, self._watches = settings, kube, watches
        self._secrets = f"/api/v1/namespaces/{namespace}/secrets"
        self._problem = ""
        # As last read. Until then it covers no namespace.
        self.registration = Registration()

    def findings(self) -> Iterable[Finding]:
        yield from super().findings()
        if self._problem:
            yield Finding("certificate", False, self._problem, _FIX, "secret")

    async def run(self) -> None:
        settings, changed = self._settings, asyncio.Event()
        if not settings.listen:
            await asyncio.Future()
        async with asyncio.TaskGroup() as tasks:
            for path, name in ((REGISTRATIONS, settings.name), (self._secrets, settings.secret)):
                store = Mirror(wire.Object, on_change=lambda _: changed.set())
                tasks.create_task(self._watches.watch(path, store, {"fieldSelector": f"metadata.name={name}"}))
            while True:
                changed.clear()
                try:
                    await self._reconcile()
                    self._problem = ""
                except (KubeError, OSError, ValueError) as error:
                    # After a conflict, the watch brings the other replica's write.
                    if not (isinstance(error, KubeError) and error.status == 409):
                        self._problem = f"the webhook's Secret {settings.secret} cannot be kept: {error}"
                await asyncio.sleep(_SHORTEST_REST)
                rest = _RETRY_SECONDS if self._problem else min(settings.certificate_lifetime / 30, _LONGEST_REST)
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), rest)

    async def _reconcile(self) -> None:
        settings, now = self._settings, datetime.now(UTC)
        configuration_path, secret_path = f"{REGISTRATIONS}/{settings.name}", f"{self._secrets}/{settings.secret}"
        # In this order, an old Secret can never be published over a newer caBundle.
        configuration = decode(await self._kube.request("GET", configuration_path), Registration)
        self.registration = configuration
        secret = decode(await self._kube.request("GET", secret_path), _Secret)
        data, hosts = secret.data, {entry.client_config.host for entry in configuration.webhooks}
        if settings.issue_certificate and is_due(data, hosts, now):
            data = issue(data, hosts, now, timedelta(seconds=settings.certificate_lifetime))
            await self._patch(secret_path, secret, {"data": data})
        if not {"tls.crt", "tls.key"} <= data.keys():
            raise ValueError("it lacks tls.crt or tls.key")
        # With no ca.crt, caBundle is left to its owner.
        bundle = data.get("ca.crt")
        if bundle and any(entry.client_config.ca_bundle != bundle for entry in configuration.webhooks):
            entries = [{"name": entry.name, "clientConfig": {"caBundle": bundle}} for entry in configuration.webhooks]
            await self._patch(configuration_path, configuration, {"webhooks": entries})
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(data["tls.crt"] + b"\n" + data["tls.key"])
            self.load(Path(file.name), Path(file.name))

    async def _patch(self, path: str, read: wire.Object, changes: dict[str, object]) -> None:
        body = {"metadata": {"resourceVersion": read.metadata.resource_version}, **changes}
        await self._kube.request("PATCH", path, body=body, content_type="application/strategic-merge-patch+json")
