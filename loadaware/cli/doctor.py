"""`loadaware doctor`."""

import asyncio
import socket
from dataclasses import replace
from typing import Annotated, Final

import typer

from loadaware.base.errors import ConfigError
from loadaware.base.findings import Finding
from loadaware.base.serving import LogLevel, set_up_logging
from loadaware.cli.client import Client, print_json, say, styled
from loadaware.cli.doctor_checks import check_daemon, check_set_up
from loadaware.cli.flags import Format, Output
from loadaware.cli.serve_flags import ServeFlags, takes_flags
from loadaware.daemon.listeners import plan_listeners

_LOOPBACK_OF: Final = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_URL_FIX: Final = "Check --url, and that the daemon runs."
_CONFIG_FIX: Final = "Correct the flag or the file; `loadaware check-config FILE` tests a file alone."


@takes_flags()
def command(
    flags: ServeFlags,
    url: Annotated[
        str | None, typer.Option(envvar="LOADAWARE_URL", help="A daemon that must be running. Default: try --listen.")
    ] = None,
    output: Output = Format.table,
) -> None:
    """Check a live set-up, and print the fix of each fault. Takes the flags of serve, and changes nothing."""
    # The watcher would log what we are about to print.
    set_up_logging(flags.log_format, flags.log_level or LogLevel.error)
    named = Client(url) if url else None
    try:
        config = flags.load()
        listener = plan_listeners(config.settings)[0]
        likely_url = replace(listener, host=_LOOPBACK_OF.get(listener.host, listener.host)).url
        findings = asyncio.run(check_set_up(config))
    except ConfigError as error:
        findings = [Finding("config", False, line, _CONFIG_FIX) for line in str(error).splitlines()]
        findings += check_daemon(named, _URL_FIX) if named else []
    else:
        # The settings of a second scheduler mean that this runs in one of the chart's pods, beside a daemon.
        dead = f"The daemon of the replica {socket.gethostname()} is dead or hung: read its log, or delete that pod."
        fix_if_absent = _URL_FIX if named else dead if config.settings.second_scheduler.lease_name else ""
        findings += check_daemon(named or Client(likely_url), fix_if_absent)

    findings = list(dict.fromkeys(findings))
    faults = sum(not finding.ok for finding in findings)
    if output is Format.json:
        print_json({"ok": not faults, "findings": findings})
    else:
        _print(findings, faults)
    raise typer.Exit(1 if faults else 0)


def _print(findings: list[Finding], faults: int) -> None:
    width = max(len(finding.check) for finding in findings)
    for finding in findings:
        mark = ("FAIL", "bold red") if not finding.ok else ("note", "yellow") if finding.fix else ("ok  ", "green")
        say(styled(*mark), f"  {finding.check:{width}}  {finding.message}")
        if finding.fix:
            say(" " * (width + 8), styled("" if finding.ok else "Fix: ", "bold"), finding.fix)
    say()
    say(styled(f"{faults} of {len(findings)} checks failed.", "bold red") if faults else "No faults found.")
