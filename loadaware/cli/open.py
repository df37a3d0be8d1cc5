"""`loadaware open`."""

import signal
import webbrowser

import msgspec

from loadaware.cli.client import Client, say
from loadaware.cli.flags import DEFAULT_URL, Url


def command(url: Url = DEFAULT_URL) -> None:
    """Open the status page in a browser. Runs until interrupted, so that `kubectl loadaware` keeps the way open."""
    client = Client(url)
    client.get("/api/v1/findings", msgspec.Raw)
    say(f"The status page is at {client.url}/ until you press Ctrl-C.")
    webbrowser.open(f"{client.url}/")
    signal.pause()
