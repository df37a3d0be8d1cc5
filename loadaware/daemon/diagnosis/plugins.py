"""What the plugins say of their own inputs."""

from collections.abc import Iterator

from loadaware.base.findings import Finding
from loadaware.core.scoring.placer import Placer


def plugin_findings(placer: Placer) -> Iterator[Finding]:
    for profile in placer.profiles.values():
        for plugin in profile.implementing("input_findings"):
            yield from profile.guarded(plugin, lambda checked: list(checked.input_findings()), plugin) or ()


async def probe_plugins(placer: Placer) -> list[Finding]:
    """For a placer whose plugins do not run."""
    for profile in placer.profiles.values():
        for plugin in profile.implementing("probe_inputs"):
            await plugin.probe_inputs()
    return list(plugin_findings(placer))
