"""`loadaware record`."""

import asyncio
import re
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Final

import typer

from loadaware.base.errors import ConfigError
from loadaware.base.files import check_outputs
from loadaware.base.settings import parse_duration
from loadaware.cli.client import say
from loadaware.cli.flags import duration_option
from loadaware.cli.options import ConfigFile, PrometheusOption, effective_config
from loadaware.sim.replay.progress import progress_bar
from loadaware.sim.replay.record_source import Source
from loadaware.sim.replay.recorder import Recorder
from loadaware.sim.replay.recording import Recording, check_recordable
from loadaware.sim.replay.scenario import save_scenario
from watcher.providers.base import SourceError
from watcher.providers.prometheus_api import PrometheusClient
from watcher.settings import ProviderSettings

_EARLIEST: Final = 1e9
_CLOCK_TOLERANCE: Final = 300
# One reply may list every container of a large cluster, which is more than the daemon ever asks for.
_REPLY_BYTES: Final = 2**28


def command(
    prometheus: PrometheusOption = None,
    config_file: ConfigFile = None,
    since: Annotated[
        float | None, duration_option("--since", "How far back from the end to read. Default: 3d.")
    ] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The end: a time such as 2025-03-01T18:00Z, or how long ago. Default: now."),
    ] = None,
    step: Annotated[float | None, duration_option("--step", "Whole minutes, up to 1h. Default: 5m.")] = None,
    warmup: Annotated[
        float | None, duration_option("--warmup", "Time that a replay does not judge. Default: 1d, or half.")
    ] = None,
    node_regex: Annotated[str, typer.Option(metavar="REGEX", help="Only nodes whose whole name matches.")] = ".+",
    cluster: Annotated[
        list[str] | None,
        typer.Option(metavar="[LABEL=]VALUE", help="One of several clusters in the source. May be repeated."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write.")] = Path("scenario.npz"),
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Build a scenario for `replay` from the cAdvisor and kube-state-metrics series in Prometheus."""
    provider = effective_config(config_file, prometheus, {}).settings.metric_provider
    if provider.type != "Prometheus" or not provider.address:
        raise ConfigError("record reads Prometheus: give --prometheus URL, or a --config whose metricProvider is one")
    step = step or 300
    if step % 60 or step > 3600:
        raise ConfigError(f"--step is {step:g}s; it must be whole minutes, up to 1h")
    steps = int((since or 3 * 86_400) // step)
    if steps < 2:
        raise ConfigError(f"--since must cover at least two steps of {step / 60:g}m")
    check_recordable("steps", steps)
    selected = dict(_matcher(text, provider) for text in cluster or ())
    end = None if until is None else _moment(until)
    check_outputs([out], [config_file])
    if out.exists() and not force:
        raise ConfigError(f"{out} exists; give another --out, or --force to replace it")

    async def record() -> Recording:
        most_bytes = max(provider.max_reply_bytes, _REPLY_BYTES)
        client = PrometheusClient(provider.model_copy(update={"max_reply_bytes": most_bytes}))
        try:
            with progress_bar("Recording", 2 * steps) as advance:
                return await Recorder(Source(client, selected), int(step), node_regex).record(steps, advance, end)
        finally:
            await client.close()

    try:
        recording = asyncio.run(record())
    except SourceError as error:
        raise ConfigError(f"cannot read Prometheus: {error}") from None
    scenario = recording.scenario(warmup)
    save_scenario(scenario, out)
    say(
        f"Wrote {out}: {scenario.nodes:,} nodes, {len(scenario.cpu):,} workloads and {scenario.pods:,} pods "
        f"over {scenario.steps * step / 3600:.4g} h."
    )
    for note in recording.notes:
        say(note)
    if not scenario.has_zones:
        say("Zones are left out: let kube-state-metrics export the node label topology.kubernetes.io/zone.")
    say("Always left out: load outside pods, pods that never got a node, and init containers' requests.")


def _matcher(text: str, provider: ProviderSettings) -> tuple[str, str]:
    label, value = text.split("=", 1) if "=" in text else (provider.cluster_label or "cluster", text)
    if not label:
        raise ConfigError(f"--cluster is {text[:64]!r}; give a name, or LABEL=VALUE")
    return label, value


def _moment(text: str) -> float:
    """Unix time. A date or a time with no zone is in UTC."""
    now = time.time()
    try:
        if re.fullmatch(r"[0-9]{10}", text):
            moment = float(text)
        elif "-" in text[1:]:
            parsed = datetime.fromisoformat(text)
            moment = parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
        else:
            moment = now - (0 if text == "now" else parse_duration(text))
    except ValueError:
        raise ConfigError(
            f"--until is {text[:64]!r}; give a time such as 2025-03-01T18:00Z, or how long ago, such as 2d"
        ) from None
    if not _EARLIEST <= moment <= now + _CLOCK_TOLERANCE:
        raise ConfigError(f"--until is {text}, which is {'in the future' if moment > now else 'too long ago'}")
    return moment
