"""Certificates that are replaced while their listener runs."""

import logging
import ssl
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Final

from cryptography import x509
from prometheus_client import CollectorRegistry, Gauge

from loadaware.base.errors import ConfigError
from loadaware.base.findings import Finding
from loadaware.config.model import ExtenderTls
from loadaware.daemon.job import Job

log = logging.getLogger(__name__)

# Issuers renew with about a third of a certificate's life left, so at this share one has failed to.
_OVERDUE: Final = 0.1


def expiry_gauge(registry: CollectorRegistry | None) -> Gauge:
    meaning = "When the certificate that is served runs out"
    return Gauge("loadaware_certificate_expiry_timestamp_seconds", meaning, ["listener"], registry=registry)


class ServedCertificate:
    """Give the listener `context`. Each handshake then uses what was loaded last, and fails until there is any."""

    def __init__(self, listener: str, expiry: Gauge, *, verify_clients: bool = False) -> None:
        self._listener = listener
        self._expiry = expiry
        self._verify_clients = verify_clients
        self._certificate: x509.Certificate | None = None
        self._loaded = self._new_context()
        self.context = self._new_context()
        self.context.sni_callback = self._before_handshake

    def load(self, cert_file: Path, key_file: Path, client_ca_file: Path | None = None) -> None:
        """Raises OSError or ValueError, and the old certificate then stays."""
        context = self._new_context()
        # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
        context.load_cert_chain(cert_file, key_file, password="")
        if client_ca_file:
            context.load_verify_locations(client_ca_file)
        certificate = x509.load_pem_x509_certificate(cert_file.read_bytes())
        if certificate != self._certificate:
            log.info("the %s's certificate is valid until %s", self._listener, certificate.not_valid_after_utc)
        self._loaded, self._certificate = context, certificate
        self._expiry.labels(self._listener).set(certificate.not_valid_after_utc.timestamp())

    def findings(self) -> Iterable[Finding]:
        if self._certificate:
            start, end = self._certificate.not_valid_before_utc, self._certificate.not_valid_after_utc
            ok = time.time() < (end - (end - start) * _OVERDUE).timestamp()
            message = f"the {self._listener}'s certificate ends on {end:%Y-%m-%d at %H:%M} UTC"
            yield Finding("certificate", ok, message, "" if ok else "Renew it. No restart is needed.", self._listener)

    def _before_handshake(self, connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _context: object) -> None:
        connection.context = self._loaded

    def _new_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if self._verify_clients:
            context.verify_mode = ssl.CERT_REQUIRED
            # A resumed session would outlive the CA that admitted its client.
            context.options |= ssl.OP_NO_TICKET
            context.num_tickets = 0
        return context


class ExtenderCertificate(ServedCertificate, Job):
    """Reads its files at each handshake. Those are rare, as the scheduler keeps its connection."""

    def __init__(self, files: ExtenderTls | None, expiry: Gauge) -> None:
        """With no `files` the extender has no TLS. Raises ConfigError."""
        super().__init__("extender", expiry, verify_clients=True)
        self._files = (files.cert_file, files.key_file, files.client_ca_file) if files else None
        self._contents: list[bytes] = []
        self._problem = ""
        self._refresh()
        if self._problem:
            raise ConfigError(self._problem)

    def findings(self) -> Iterable[Finding]:
        self._refresh()
        yield from super().findings()
        if self._problem:
            fix = "The old certificate is still served. Give PEM files: a certificate, its key, and the clients' CA."
            yield Finding("certificate", False, self._problem, fix, "extender.tls")

    def _before_handshake(self, connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, context: object) -> None:
        self._refresh()
        super()._before_handshake(connection, name, context)

    def _refresh(self) -> None:
        if not self._files:
            return
        try:
            contents = [path.read_bytes() for path in self._files]
            if contents != self._contents:
                self.load(*self._files)
            self._contents, self._problem = contents, ""
        except (OSError, ValueError) as error:
            self._problem = "extender.tls: cannot load {}, {} and {}: {}".format(*self._files, error)
