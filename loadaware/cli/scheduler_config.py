"""`loadaware scheduler-config`."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer
import yaml

from loadaware.base.files import write_text
from loadaware.cli.options import ConfigFile, Shadow
from loadaware.config.loader import load_config, overridden
from loadaware.config.scheduler_config import ClientTls, scheduler_config, wiring_warnings
from loadaware.core.feasibility.check import BIND_MARKER


def command(
    url: Annotated[str, typer.Option(help="Where the scheduler reaches the daemon's extender.")],
    config: ConfigFile = None,
    scheduler_name: Annotated[
        str | None, typer.Option(help="For a second scheduler, beside the cluster's own.")
    ] = None,
    shadow: Shadow = None,
    percentage_of_nodes_to_score: Annotated[
        int | None, typer.Option(min=0, max=100, help="The share of nodes that the scheduler offers; 0 is adaptive.")
    ] = None,
    bind_only_marked: Annotated[
        bool,
        typer.Option("--bind-only-marked", help=f"Have a second scheduler bind pods without {BIND_MARKER} itself."),
    ] = False,
    ca_file: Annotated[str | None, typer.Option(help="The scheduler's path to the CA of an https URL.")] = None,
    cert_file: Annotated[str | None, typer.Option(help="The scheduler's path to its client certificate.")] = None,
    key_file: Annotated[str | None, typer.Option(help="The scheduler's path to that certificate's key.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: standard output.")] = None,
) -> None:
    """Print the KubeSchedulerConfiguration that wires a stock scheduler to the daemon."""
    if str(output) in ("json", "yaml", "table"):
        raise typer.BadParameter("here --output names a file to write, not a format")
    loaded = overridden(load_config(config), {"extender.shadow": shadow})
    document = scheduler_config(loaded, url, scheduler_name, ClientTls(ca_file, cert_file, key_file))
    if percentage_of_nodes_to_score is not None:
        # For all profiles at once, since kube-scheduler 1.25 refuses the key in a profile.
        document["percentageOfNodesToScore"] = percentage_of_nodes_to_score
        for profile in document["profiles"]:
            profile.pop("percentageOfNodesToScore", None)
    for entry in document["extenders"] if bind_only_marked else ():
        if "bindVerb" in entry and f"{entry['urlPrefix']}/".startswith(f"{url.strip().rstrip('/')}/"):
            entry.setdefault("managedResources", [{"name": BIND_MARKER}])
    text = ""
    for warning in wiring_warnings(loaded, scheduler_name):
        typer.echo(f"warning: {warning}", err=True)
        # The file outlives the terminal.
        text += "".join(f"# {line}\n" for line in textwrap.wrap(f"WARNING: {warning}", 110, break_on_hyphens=False))
    text += yaml.safe_dump(document, sort_keys=False)
    if output and str(output) != "-":
        write_text(output, text)
    else:
        typer.echo(text, nl=False)
