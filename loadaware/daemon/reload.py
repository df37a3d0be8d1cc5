"""Applies a changed configuration file, whole or not at all."""

import asyncio
import logging
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final

from prometheus_client import CollectorRegistry, Gauge

from loadaware.base.errors import ConfigError
from loadaware.base.findings import Finding
from loadaware.config.loader import Config
from loadaware.config.profiles import binds
from loadaware.core.scoring.placer import Placer
from loadaware.daemon.job import Job
from loadaware.daemon.live_config import LiveConfig

log = logging.getLogger(__name__)

_CHECK_INTERVAL: Final = 1.0
_FIX: Final = "Correct the file; `loadaware check-config` tests it"
# Listeners, connections and stores are built from these once.
_NEED_RESTART: Final = (
    *("listen", "kubeconfig", "namespace", "metricProvider", "pollInterval", "staleAfter", "evictAfter", "history"),
    *("leaderElection", "extender.listen", "extender.tls", "extender.scale", "extender.maxRequestBytes"),
    *("nodeScore.enabled", "observe.enabled", "telemetry.decisionLogSize", "eviction.ledgerName"),
    *("extender.yieldToDefaultScheduler", "capacity.fallAfter", "secondScheduler", "webhook"),
)


def identity_of(path: Path | None) -> tuple[int, ...]:
    """`stat` follows links, so it also sees the symlink swap by which a ConfigMap is updated."""
    try:
        status = path.stat() if path else None
    except OSError:
        return ()
    return (status.st_ino, status.st_mtime_ns, status.st_size) if status else ()


class Reloader(Job):
    def __init__(
        self,
        live: LiveConfig,
        placer: Placer,
        registry: CollectorRegistry,
        path: Path | None,
        seen: tuple[int, ...],
        load: Callable[[], Config],
    ) -> None:
        """`seen` is the file's identity from before it was first read, so that no edit during start-up is missed."""
        self._live, self._placer = live, placer
        self._path = path
        self._load = load
        self._problem: Finding | None = None
        self._seen = seen
        self._asked = asyncio.Event()
        good = Gauge(
            "loadaware_config_last_reload_successful",
            "0 while the file is bad and an older configuration is in force",
            registry=registry,
        )
        good.set_function(lambda: not self._problem)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._asked.set)

    def findings(self) -> Iterable[Finding]:
        return filter(None, [self._problem])

    async def run(self) -> None:
        previous = self._seen
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), _CHECK_INTERVAL)
            identity, asked = identity_of(self._path), self._asked.is_set()
            self._asked.clear()
            if asked or (identity != self._seen and identity == previous):
                # A rename brings another inode, and never leaves the path without a file.
                renamed = bool(self._seen) and identity[:1] != self._seen[:1]
                await self._reload(identity, known_whole=asked or renamed)
            previous = identity

    async def _reload(self, identity: tuple[int, ...], *, known_whole: bool) -> None:
        self._seen = identity
        try:
            config = await asyncio.to_thread(self._load)
            if identity_of(self._path) != identity:
                return
            if changed := _changed_for_restart(self._live.config, config):
                raise ConfigError(f"a change to {', '.join(changed)} needs a restart")
            if not known_whole and (harm := self._lasting_harm(config)):
                raise ConfigError(
                    f"the file was written in place, so it may be unfinished, and it could {harm}. "
                    "If it is whole, send SIGHUP, or rename a copy over it"
                )
            self._placer.set_profiles(config.profiles)
        except ConfigError as error:
            message = f"the configuration was not reloaded, and the old one stays in force: {error}"
            # Each bad version of the file is a fault of its own, or only the first would be logged.
            self._problem = Finding("config", False, message, _FIX, subject=str(identity))
            return
        self._live.replace(config)
        self._problem = None
        log.info("reloaded the configuration")

    def _lasting_harm(self, new: Config) -> str:
        """What the rest of the file could not undo, if this were only its first part."""
        old = self._live.config
        if new.settings.eviction.mode == "enforce" and new != old:
            return "evict more pods"
        if new.settings.capacity.mode != old.settings.capacity.mode == "enforce":
            return "let the autoscaler remove nodes that the load needs"
        guarding = [
            profile.spec
            for profile in self._placer.profiles.values()
            if binds(profile.spec) or profile.implementing("preempt")
        ]
        stands_by = new.settings.extender.shadow and not old.settings.extender.shadow
        if any(stands_by or spec not in new.profiles for spec in guarding):
            return "release a gang or let protected pods be preempted"
        return ""


def _changed_for_restart(old: Config, new: Config) -> list[str]:
    before, after = old.settings.model_dump(by_alias=True), new.settings.model_dump(by_alias=True)
    needs_more = new.retention > old.retention or new.reads_metrics > old.reads_metrics
    changed = ["the samples that the plugins need"] if needs_more else []
    for key in _NEED_RESTART:
        section, _, name = key.rpartition(".")
        if before.get(section, before)[name] != after.get(section, after)[name]:
            changed.append(key)
    return changed
