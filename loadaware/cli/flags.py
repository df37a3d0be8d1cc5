"""How a flag is declared, and the flags that need no configuration.

Nothing heavy is imported, since `await-ready` runs within the daemon's memory limit.
"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Final

import typer

from loadaware.base.settings import parse_duration

DEFAULT_URL: Final = "http://127.0.0.1:2020"


class Format(StrEnum):
    table = "table"
    json = "json"


Url = Annotated[str, typer.Option("--url", envvar="LOADAWARE_URL", help="Where the daemon listens.")]
Output = Annotated[Format, typer.Option("--output", "-o", help="Tables for people, or JSON for programs.")]
Limit = Annotated[int, typer.Option(min=0, help="Rows in the table; 0 for all. JSON always has all.")]


def option(flag: str, text: str, **more: Any) -> Any:
    """With the matching LOADAWARE_* variable."""
    variable = flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, envvar=f"LOADAWARE_{variable}", help=text, show_default=False, **more)


def _seconds(text: object) -> float:
    try:
        return parse_duration(str(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def duration_option(flag: str, text: str) -> Any:
    """An option such as `--stale-after 2m`, given as seconds."""
    return option(flag, text, parser=_seconds, metavar="DURATION")


KubeconfigOption = Annotated[
    Path | None,
    typer.Option(
        "--kubeconfig",
        envvar=["LOADAWARE_KUBECONFIG", "KUBE_CONFIG"],
        metavar="FILE",
        help="Default: the pod's service account, else $KUBECONFIG or ~/.kube/config.",
    ),
]
