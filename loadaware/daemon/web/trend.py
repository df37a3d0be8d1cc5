"""The last hours of each node and pool, as charts for the status page. They begin when this replica does."""

import asyncio
import math
from collections.abc import Iterable, Sequence
from io import StringIO
from typing import Final, NamedTuple

import leather
import numpy as np
from aiohttp import web

from loadaware.base.arrays import FloatArray
from loadaware.base.throttle import Throttle
from loadaware.capacity.pools import find_pools
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.status import Pools
from loadaware.daemon.job import Job
from loadaware.daemon.watching.sync import ClusterSync
from watcher.snapshot import CPU, MEMORY

# With the default polls a point is a minute, and there are six hours of them: 7 MiB for 5,000 nodes.
_POLLS_PER_POINT: Final = 4
_POINTS: Final = 360
_MOST_POOLS: Final = 100
_SIZE: Final = (410, 150)
# These can be seen on the page's light and on its dark background.
_COLOURS: Final = {CPU: "#3b8ae0", MEMORY: "#b06fdc", "allocatable": "#8892a0"}
_UNITS: Final = {CPU: 1000, MEMORY: 2**30}
leather.theme.background_color, leather.theme.tick_color, leather.theme.label_color = "none", "#8892a033", "#8892a0"
leather.theme.tick_font_family, leather.theme.tick_font_size = "sans-serif", 11
leather.theme.legend_font_family, leather.theme.legend_font_size = "sans-serif", 11
leather.theme.legend_color, leather.theme.legend_font_char_width, leather.theme.margin = "#8892a0", 6, 0.03


class _Line(NamedTuple):
    name: str
    values: FloatArray
    colour: str
    dashed: bool = False


class Trend(Job):
    def __init__(self, cluster: Cluster, pools: Pools, sync: ClusterSync) -> None:
        self._cluster, self._pools, self._sync = cluster, pools, sync
        self._throttle = Throttle()
        self._polls = 0
        # Rings, in which all three have a point at the same index. A node's point is the highest of its samples.
        self._times = np.full(_POINTS, np.nan)
        self._node_use = cluster.rows.column((len(RESOURCES), _POINTS), np.float16, np.nan)
        # By resource: the use of the pool's fresh nodes, the level at which they are hot, and their allocatable.
        self._pool_totals: dict[str, FloatArray] = {}

    def routes(self) -> Iterable[web.RouteDef]:
        return [web.get("/api/v1/trend", self._reply)]

    async def run(self) -> None:
        await self._sync.until_ready()
        while True:
            self.note()
            await self._sync.polls.next()

    def note(self) -> None:
        nodes, ring = Nodes.all(self._cluster), self._node_use.values
        point, earlier_polls = divmod(self._polls, _POLLS_PER_POINT)
        point, self._polls = point % _POINTS, self._polls + 1
        use = np.stack([nodes.utilization(resource) for resource in RESOURCES], axis=1)
        ring[nodes.rows, :, point] = np.fmax(use, ring[nodes.rows, :, point]) if earlier_polls else use
        self._times[point] = nodes.now
        if not earlier_polls:
            self._note_pools(nodes, point)

    def _note_pools(self, nodes: Nodes, point: int) -> None:
        before, self._pool_totals = self._pool_totals, {}
        for pool in find_pools(self._pools.objects.items.values(), nodes)[:_MOST_POOLS]:
            totals = self._pool_totals[pool.name] = before.get(pool.name, np.full((len(RESOURCES), 3, _POINTS), np.nan))
            fresh = pool.nodes.subset(pool.nodes.fresh())
            for index, resource in enumerate(RESOURCES):
                sizes = fresh.allocatable(resource) / _UNITS[resource]
                used = fresh.measured(resource) @ fresh.capacity(resource) / _UNITS[resource]
                amounts = [used, fresh.threshold(resource) @ sizes, sizes.sum()]
                totals[index, :, point] = amounts if len(fresh) else np.nan

    async def _reply(self, request: web.Request) -> web.Response:
        """`?node=NAME` is in percent. `?pool=NAME&resource=cpu` is in cores, and with `memory` in GiB."""
        node, pool, resource = (request.query.get(key, "") for key in ("node", "pool", "resource"))
        async with self._throttle:
            if node in self._cluster.nodes:
                lines, unit = list(self._node_lines(node)), "%"
            elif pool in self._pool_totals and resource in RESOURCES:
                used, hot, allocatable = self._pool_totals[pool][RESOURCES.index(resource)]
                unit, name = "", "cores in use" if resource == CPU else "GiB in use"
                lines = [_Line(name, used, _COLOURS[resource]), _Line("hot (dashed)", hot, _COLOURS[resource], True)]
                lines.append(_Line("allocatable", allocatable, _COLOURS["allocatable"]))
            else:
                raise web.HTTPNotFound(text="there is no such node, or no such pool and resource\n")
            chart = await asyncio.to_thread(_chart, (self._times - self._cluster.clock()) / 60, lines, unit)
        return web.Response(text=chart, content_type="image/svg+xml", headers={"X-Content-Type-Options": "nosniff"})

    def _node_lines(self, name: str) -> Iterable[_Line]:
        node = Nodes.named(self._cluster, [name])
        for use, resource in zip(node.take(self._node_use)[0], RESOURCES, strict=True):
            yield _Line("CPU" if resource == CPU else resource, 100 * use.astype(float), _COLOURS[resource])
            yield _Line(
                "hot (dashed)", np.full(_POINTS, 100 * node.threshold(resource).item()), _COLOURS[resource], True
            )


def _chart(minutes: FloatArray, lines: Sequence[_Line], unit: str) -> str:
    """`minutes` count back from now. A line has a gap where it is NaN: unknown is not idle."""
    order = np.argsort(minutes)[: np.count_nonzero(np.isfinite(minutes))]
    # Round spans, each of which divides into four.
    span = next((span for span in (4, 20, 60, 120, 240) if span >= -minutes[order].min(initial=0)), 360)
    order = order[minutes[order] >= -span]
    highest = max(np.nanmax(line.values[order], initial=100 if unit else 1) for line in lines)
    chart = leather.Chart()
    chart.add_x_scale(-span, 0)
    chart.add_y_scale(0, float(highest))
    chart.add_x_axis([-span * quarter // 4 for quarter in range(5)], lambda minute, *_: _ago(-minute))
    chart.add_y_axis([float(highest) * half / 2 for half in range(3)], lambda value, *_: f"{value:,.0f}{unit}")
    for line in lines:
        values = [None if math.isnan(value) else value for value in line.values[order].tolist()]
        # The library refuses a line with no number in it, so each ends with a lone point, which it does not draw.
        points = [*zip(minutes[order].tolist(), values, strict=True), (0, None), (0, 0)]
        style = {"width": 1, "stroke_dasharray": "4 4"} if line.dashed else {}
        chart.add_line(points, name=line.name, stroke_color=line.colour, **style)
    with StringIO() as file:
        chart.to_svg(file, *_SIZE)
        return file.getvalue()


def _ago(minutes: int) -> str:
    return "now" if not minutes else f"-{minutes}m" if minutes < 120 else f"-{minutes / 60:g}h"
