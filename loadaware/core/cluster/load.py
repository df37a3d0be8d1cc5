"""The watcher's latest snapshot, laid out by row."""

from typing import Final

import numpy as np

from loadaware.core.cluster.rows import BLANK_ROW, Rows
from watcher.snapshot import CPU, MEMORY, WINDOWS, Snapshot

RESOURCES: Final = (CPU, MEMORY)
# The newest sample counts as a window of no length.
LATEST: Final = 0
SPANS: Final = (LATEST, *WINDOWS)


class SignalLoad:
    def __init__(self, rows: Rows) -> None:
        self.sampled_at = rows.column(fill=-np.inf)
        self.mean = {span: rows.column(fill=np.nan) for span in SPANS}
        self.std = {span: rows.column(fill=np.nan) for span in WINDOWS}
        self.smoothing = 0.0


class Load:
    def __init__(self, rows: Rows, stale_after: float) -> None:
        self.stale_after = stale_after
        self.snapshot = Snapshot()
        # Counts polls, whatever their outcome.
        self.version = 0
        self.signals = {name: SignalLoad(rows) for name in RESOURCES}
        # Each row's position in the snapshot, for statistics that are computed on demand; -1 if it has none.
        self.position = rows.column(dtype=np.intp, fill=-1)
        self._rows = rows
        # Of each node; 0 if unknown.
        self.created_at = rows.column()

    def set_created_at(self, row: int, time: float) -> None:
        """A node made again under its name has none of the load that was measured for the earlier one."""
        self.created_at.values[row] = time
        measured_for, position = self.snapshot.created_at, self.position.values[row]
        if measured_for is not None and position >= 0 and measured_for[position] != time:
            self.position.values[row] = -1
            for signal in self.signals.values():
                signal.sampled_at.values[row] = -np.inf
                for column in (*signal.mean.values(), *signal.std.values()):
                    column.values[row] = np.nan

    def adopt(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.version += 1
        rows = self._rows.find(snapshot.names)
        if snapshot.created_at is not None:
            rows = np.where(snapshot.created_at == self.created_at.values[rows], rows, BLANK_ROW)
        self.position.values.fill(-1)
        self.position.values[rows] = np.arange(len(rows))
        self.position.values[BLANK_ROW] = -1
        self.signals = {name: SignalLoad(self._rows) for name in (*RESOURCES, *snapshot.signals)}
        for name, stats in snapshot.signals.items():
            signal = self.signals[name]
            signal.smoothing = stats.smoothing
            known = np.isfinite(stats.latest) & np.isfinite(stats.latest_time) & (rows != BLANK_ROW)
            target, latest = rows[known], stats.latest[known]
            signal.sampled_at.values[target] = stats.latest_time[known]
            signal.mean[LATEST].values[target] = latest
            for span in WINDOWS:
                # With a long stale-after, a sample can be fresh and yet older than a window.
                mean, std = stats.mean[span][known], stats.std[span][known]
                signal.mean[span].values[target] = np.where(np.isfinite(mean), mean, latest)
                signal.std[span].values[target] = np.where(np.isfinite(std), std, 0.0)
