"""The parts that we read of the MutatingWebhookConfiguration that registers our webhook."""

from collections.abc import Mapping
from typing import Final
from urllib.parse import urlsplit

import msgspec

from loadaware.core.cluster import wire
from loadaware.core.cluster.matching import selects

REGISTRATIONS: Final = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


class _Service(wire.Wire):
    name: str
    namespace: str


class _ClientConfig(wire.Wire):
    service: _Service | None = None
    url: str = ""
    ca_bundle: bytes = b""

    @property
    def host(self) -> str:
        """The name that the API server looks for in the certificate."""
        service = self.service
        return f"{service.name}.{service.namespace}.svc" if service else urlsplit(self.url).hostname or ""


class _Entry(wire.Wire):
    name: str
    client_config: _ClientConfig
    namespace_selector: wire.LabelSelector | None = None


class Registration(wire.Object):
    webhooks: list[_Entry] = msgspec.field(default_factory=list)

    def covers(self, namespace_labels: Mapping[str, str]) -> bool:
        """Whether the API server shows us the new pods of such a namespace. The first entry is the one for pods."""
        return bool(self.webhooks) and selects(self.webhooks[0].namespace_selector, namespace_labels)
