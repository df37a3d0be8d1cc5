"""Runs the background work of the enabled plugins, and follows reloads."""

import asyncio
from collections.abc import Callable
from typing import Any, Final

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.core.cluster.records import Pod
from loadaware.core.scoring.placer import Placer
from loadaware.core.scoring.plugin import Plugin
from loadaware.core.scoring.profile import Profile
from loadaware.daemon.job import Job
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.watching.watches import Watches

_RESTART_PAUSE: Final = 5.0


class _Host:
    """All that a plugin's task may do. It is a `loadaware.plugin.Host`."""

    def __init__(
        self, watches: Watches, kube: KubeApi, namespace: str, wake: Callable[[Pod], None], *, read_only: bool
    ) -> None:
        self.namespace, self.watch = namespace, watches.watch
        self._kube, self._wake, self._read_only = kube, wake, read_only

    async def request(
        self, method: str, path: str, *, body: object = None, content_type: str = "application/json"
    ) -> bytes:
        if self._read_only and method.upper() != "GET":
            raise KubeError("plugins may only read while the daemon observes", status=403, reason="Forbidden")
        return await self._kube.request(method, path, body=body, content_type=content_type)

    def wake(self, pod: Pod) -> None:
        if not self._read_only:
            self._wake(pod)


class PluginTasks(Job):
    def __init__(
        self,
        live: LiveConfig,
        placer: Placer,
        watches: Watches,
        kube: KubeApi,
        namespace: str,
        wake: Callable[[Pod], None],
    ) -> None:
        self._live, self._placer = live, placer
        self._host = _Host(watches, kube, namespace, wake, read_only=live.settings.observe.enabled)

    async def run(self) -> None:
        running: dict[Plugin[Any], asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                profiles = self._placer.profiles.values()
                wanted = {plugin: profile for profile in profiles for plugin in profile.implementing("run")}
                for plugin in running.keys() - wanted.keys():
                    running.pop(plugin).cancel()
                for plugin in wanted.keys() - running.keys():
                    running[plugin] = tasks.create_task(self._keep_running(wanted[plugin], plugin), name=plugin.name)
                await self._live.changes.next()

    async def _keep_running(self, profile: Profile, plugin: Plugin[Any]) -> None:
        while True:
            try:
                return await plugin.run(self._host)
            except Exception:
                profile.report_failure(plugin)
                await asyncio.sleep(_RESTART_PAUSE)
