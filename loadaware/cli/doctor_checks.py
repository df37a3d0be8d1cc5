"""Tries what the daemon would do with a configuration, and changes nothing."""

import time
from collections.abc import Iterator
from contextlib import AsyncExitStack
from typing import Final

from loadaware.base.errors import ConfigError
from loadaware.base.findings import Finding
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.cli.client import Client, DaemonError
from loadaware.config.loader import Config
from loadaware.config.placer import build_placer
from loadaware.core.scoring.placer import Placer
from loadaware.daemon.diagnosis.access import check_installed, check_rbac, needs
from loadaware.daemon.diagnosis.chart import check_chart
from loadaware.daemon.diagnosis.plugins import probe_plugins
from loadaware.daemon.diagnosis.service import Findings
from loadaware.daemon.tls import ExtenderCertificate, expiry_gauge
from watcher.join import NodeIdentity
from watcher.nodes import list_nodes
from watcher.poller import Watcher
from watcher.providers import make_provider

_CLUSTER_FIX: Final = "Check --kubeconfig, and that `kubectl get nodes` works with it."
_FIX_FOR_STATUS: Final = {
    401: "The credentials are refused: renew the kubeconfig's token or certificate.",
    403: "Use credentials that the API server knows, and grant what the rbac check lists.",
}


async def check_set_up(config: Config) -> list[Finding]:
    """One fault does not hide the others. Raises ConfigError."""
    settings, placer = config.settings, build_placer(config, time.time)
    findings = [*_check_config(config, placer), *_check_certificate(config), *await probe_plugins(placer)]
    kube, nodes = None, None
    async with AsyncExitStack() as stack:
        try:
            kube = await KubeApi.connect(settings.kubeconfig)
            stack.push_async_callback(kube.close)
            namespace = settings.namespace or kube.namespace
            wanted = needs(config, placer, namespace)
            access = [*await check_installed(kube, wanted), *await check_rbac(kube, wanted)]
            findings += [Finding("cluster", True, "the API server answers, and knows who we are"), *access]
            nodes = await list_nodes(kube)
            findings += await check_chart(kube, settings, namespace)
        except (KubeError, ValueError) as error:
            fix = _FIX_FOR_STATUS.get(error.status) if isinstance(error, KubeError) else None
            findings.append(Finding("cluster", False, str(error), fix or _CLUSTER_FIX))
        if nodes == []:
            findings.append(Finding("cluster", False, "the cluster has no nodes", "Check the kubeconfig's context."))
        if config.reads_metrics:
            findings += await _check_metrics(config, kube, nodes)
    return findings


def check_daemon(client: Client, fix_if_absent: str = "") -> list[Finding]:
    """What only a running daemon knows: whether a scheduler calls, and what goes wrong under its own credentials."""
    try:
        own = client.get("/api/v1/findings", Findings, probe="true")
        leaders = own if own.leader else client.get("/api/v1/findings/leader", Findings)
    except DaemonError as error:
        if fix_if_absent:
            return [Finding("daemon", False, str(error), fix_if_absent)]
        message = f"no daemon is at {client.url}, so whether a scheduler is calling was not checked"
        return [Finding("daemon", True, message, "Pass --url to ask a running daemon.")]
    return [
        Finding("daemon", True, f"a daemon answers at {client.url}"),
        *own.probed,
        *(finding for finding in leaders.findings if finding.check == "scheduler"),
        *(
            Finding(finding.check, False, f"the daemon reports: {finding.message}", finding.fix)
            for finding in dict.fromkeys([*own.findings, *leaders.findings])
            if not finding.ok and finding.check != "scheduler"
        ),
    ]


def _check_config(config: Config, placer: Placer) -> Iterator[Finding]:
    profiles = placer.profiles.values()
    yield Finding("config", True, f"valid, with the profiles: {', '.join(profile.name for profile in profiles)}")
    yield from (Finding("config", True, note) for note in config.notes)
    for profile in profiles:
        for name in profile.failures:
            yield Finding("config", False, f"{name} of profile {profile.name} cannot start", "See its error above.")


def _check_certificate(config: Config) -> list[Finding]:
    try:
        return list(ExtenderCertificate(config.settings.extender.tls, expiry_gauge(None)).findings())
    except ConfigError as error:
        return [Finding("config", False, str(error), "Give PEM files: a certificate, its key, and the clients' CA.")]


async def _check_metrics(config: Config, kube: KubeApi | None, nodes: list[NodeIdentity] | None) -> list[Finding]:
    settings = config.settings
    try:
        provider = make_provider(settings.metric_provider, kube)
    except ValueError as error:
        return [Finding("source", False, str(error), "Correct metricProvider, or pass --prometheus URL.")]
    watcher = Watcher(provider, poll_interval=settings.poll_interval, stale_after=settings.stale_after)
    try:
        if nodes:
            watcher.set_nodes(nodes)
        findings = await watcher.diagnose()
    finally:
        await watcher.close()
    if nodes:
        return findings
    # With no nodes to join them to, all series would seem to match.
    unchecked = Finding("join", True, "not checked, for want of the cluster's nodes", "Mend the cluster's fault first.")
    return [*(finding for finding in findings if finding.check != "join"), unchecked]
