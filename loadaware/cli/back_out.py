"""`loadaware back-out`."""

import asyncio
import re
from pathlib import Path
from typing import Annotated

import typer

from loadaware.base.errors import ConfigError
from loadaware.base.kube.client import KubeApi
from loadaware.cli.client import print_json, print_table, say
from loadaware.cli.flags import Format, KubeconfigOption, Output
from loadaware.core.cluster.records import DEFAULT_SCHEDULER
from loadaware.daemon.steering.back_out import WaitingPod, back_out


def command(
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(envvar="LOADAWARE_SCHEDULER_NAMES", metavar="NAME", help="May be repeated. Default: loadaware."),
    ] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Only this namespace's pods. Default: all.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Delete nothing.")] = False,
    kubeconfig: KubeconfigOption = None,
    output: Output = Format.table,
) -> None:
    """Delete the pods that wait for our scheduler, if a controller will replace them, and list the rest."""
    names = scheduler_name or ["loadaware"]
    if not all(re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9_.]*", name) and name != DEFAULT_SCHEDULER for name in names):
        raise ConfigError("--scheduler-name must be the name of a second scheduler, such as loadaware")
    if namespace is not None and not re.fullmatch(r"[a-z0-9][-a-z0-9]{0,62}", namespace):
        raise ConfigError("--namespace must be the name of one namespace")
    outcomes = asyncio.run(_back_out(kubeconfig, names, namespace, dry_run))
    if output is Format.json:
        print_json({"pods": outcomes})
    elif outcomes:
        rows = ([pod.pod, pod.controller, pod.action, pod.reason] for pod in outcomes)
        print_table(["POD", "CONTROLLER", "ACTION", "REASON"], rows)
    else:
        say(f"No pod waits for the scheduler {' or '.join(names)}.")
    # Pods that are left are no failure: it would make an uninstall fail, and running again would not help.
    raise typer.Exit(1 if any(pod.action == "failed" for pod in outcomes) else 0)


async def _back_out(
    kubeconfig: Path | None, names: list[str], namespace: str | None, dry_run: bool
) -> list[WaitingPod]:
    kube = await KubeApi.connect(kubeconfig)
    try:
        return [outcome async for outcome in back_out(kube, names, namespace, dry_run=dry_run)]
    finally:
        await kube.close()
