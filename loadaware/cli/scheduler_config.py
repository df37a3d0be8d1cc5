"""`loadaware scheduler-config`."""

import textwrap
from typing import Annotated

import typer
import yaml

from loadaware.cli.options import ConfigFile, Shadow
from loadaware.config.loader import load_config, overridden
from loadaware.extender.scheduler_config import ClientTls, scheduler_config, wiring_warnings


def command(
    url: Annotated[str, typer.Option(help="Where the scheduler reaches the daemon's extender.")],
    config: ConfigFile = None,
    scheduler_name: Annotated[
        str | None, typer.Option(help="For a second scheduler, beside the cluster's own.")
    ] = None,
    shadow: Shadow = None,
    ca_file: Annotated[str | None, typer.Option(help="The scheduler's path to the CA of an https URL.")] = None,
    cert_file: Annotated[str | None, typer.Option(help="The scheduler's path to its client certificate.")] = None,
    key_file: Annotated[str | None, typer.Option(help="The scheduler's path to that certificate's key.")] = None,
    output: Annotated[typer.FileTextWrite, typer.Option(lazy=True, help="Write to this file.")] = "-",  # type: ignore[assignment]
) -> None:
    """Print the KubeSchedulerConfiguration that wires a stock scheduler to the daemon."""
    loaded = overridden(load_config(config), {"extender.shadow": shadow})
    document = scheduler_config(loaded, url, scheduler_name, ClientTls(ca_file, cert_file, key_file))
    for warning in wiring_warnings(loaded, scheduler_name):
        typer.echo(f"warning: {warning}", err=True)
        # The file outlives the terminal.
        comment = textwrap.wrap(f"WARNING: {warning}", 110, break_on_hyphens=False)
        output.write("".join(f"# {line}\n" for line in comment))
    output.write(yaml.safe_dump(document, sort_keys=False))
