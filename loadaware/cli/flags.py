"""How a flag is declared, and the flags of every long-running command."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from loadaware.base.serving import LogFormat, LogLevel, parse_address
from loadaware.base.settings import parse_duration

T = TypeVar("T")


def option(flag: str, text: str, **more: Any) -> Any:
    """With the matching LOADAWARE_* variable."""
    variable = flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, envvar=f"LOADAWARE_{variable}", help=text, show_default=False, **more)


def _explained(parse: Callable[[str], T]) -> Callable[[str], T]:
    def parser(text: str) -> T:
        try:
            return parse(str(text))
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return parser


def _checked_address(text: str) -> str:
    parse_address(text)
    return text


def duration_option(flag: str, text: str) -> Any:
    """An option such as `--stale-after 2m`, given as seconds."""
    return option(flag, text, parser=_explained(parse_duration), metavar="DURATION")


ListenOption = Annotated[
    str | None,
    option(
        "--listen",
        "Where to serve HTTP. Default: 127.0.0.1:2020.",
        parser=_explained(_checked_address),
        metavar="HOST:PORT",
    ),
]
KubeconfigOption = Annotated[
    Path | None,
    typer.Option(
        "--kubeconfig",
        envvar=["LOADAWARE_KUBECONFIG", "KUBE_CONFIG"],
        metavar="FILE",
        help="Default: the pod's service account, else $KUBECONFIG or ~/.kube/config.",
    ),
]
LogFormatOption = Annotated[LogFormat | None, option("--log-format", "Default: text.", case_sensitive=False)]
LogLevelOption = Annotated[LogLevel | None, option("--log-level", "Default: info.", case_sensitive=False)]
