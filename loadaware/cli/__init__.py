"""The `loadaware` command."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, Final

import typer

# Each is the function `command` in the module of the same name.
_COMMANDS: Final = (
    *("serve", "demo", "watch", "scheduler-config", "check-config", "doctor", "await-ready", "back-out"),
    *("top", "open", "explain", "plan", "evict", "capacity", "observed", "replay", "record", "savings"),
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"loadaware {version('loadaware')}")
        raise typer.Exit


def _root(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Load-aware node scoring for the stock Kubernetes scheduler."""


def build_app(names: tuple[str, ...] = _COMMANDS) -> typer.Typer:
    # Help is plain text, since rich's boxes cut long flags short at 80 columns.
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in names:
        command = import_module(f"loadaware.cli.{name.replace('-', '_')}").command
        app.command(name, short_help=command.__doc__)(command)
    return app


def main() -> None:
    with _plain_errors():
        _run(sys.argv[1:])


def load_watcher() -> None:
    """Under load-watcher's own name, so that its manifests need no change."""
    with _plain_errors():
        _run(["watch", *sys.argv[1:]])


def kubectl_plugin() -> None:
    with _plain_errors():
        import_module("loadaware.cli.kubectl").run(partial(_run, name="kubectl loadaware"))


def _run(words: list[str], name: str = "loadaware") -> None:
    # Importing only the command that runs keeps replay and the demo out of the daemon's memory.
    asked = tuple(word for word in words[:1] if word in _COMMANDS)
    build_app(asked or _COMMANDS)(words, prog_name=name)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        from loadaware.base.errors import ConfigError
        from loadaware.base.kube.errors import KubeError

        try:
            yield
        except (ConfigError, KubeError, OSError) as error:
            sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        # typer handles this too, but only after the imports, which take a second.
        sys.exit(128 + signal.SIGINT)
