import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from watcher import windows as module
from watcher.snapshot import CPU, WINDOWS
from watcher.windows import Windows

NAMES = ["a", "b", "c"]
batches = st.lists(st.tuples(st.sampled_from(NAMES), st.integers(0, 120).map(lambda n: n * 15), st.floats(0, 1)))
steps = st.one_of(
    st.tuples(st.sampled_from(["add", "backfill"]), batches),
    st.tuples(st.just("append"), st.integers(1, 30)),
    st.tuples(st.just("rename"), st.lists(st.sampled_from(NAMES), unique=True)),
)


def lowest_by_hand(samples, seconds):
    times = sorted(samples)
    starts = [at for at in times if at <= times[-1] - seconds]
    run = [at for at in times if starts and at >= starts[-1]]
    return min(samples[at] for at in run) if run and np.diff(run).max(initial=0) <= 120 else np.nan


@settings(max_examples=150)
@given(st.lists(steps, max_size=8))
def test_statistics_equal_those_of_a_plain_list_of_samples(history):
    windows, model, now = Windows(NAMES), {name: {} for name in NAMES}, 0
    windows.set_smoothing(CPU, 0)
    for action, argument in history:
        if action == "rename":
            windows.set_names(argument)
            model = {name: model.get(name, {}) for name in argument}
        elif action == "append":
            for _ in range(argument):
                now += 15
                windows.append(now, {CPU: now % 7 / 7})
                for samples in model.values():
                    samples[now] = now % 7 / 7
        elif batch := [sample for sample in argument if sample[0] in model]:
            newest = {name: max(samples, default=-1) for name, samples in model.items()}
            for name, at, value in batch:
                if action == "backfill" or at > newest[name]:
                    model[name].setdefault(at, value)
            names, times, values = zip(*batch, strict=True)
            rows = np.array([windows.names.index(name) for name in names])
            windows.add(CPU, rows, np.array(times, float), np.array(values), backfill=action == "backfill")
            now = max(now, *times)

    stats = windows.snapshot(now).signals[CPU]
    for row, samples in enumerate(model.values()):
        newest = max(samples, default=np.nan)
        found = [stats.latest_time[row], stats.latest[row], stats.samples.lowest(60)[row]]
        expected = [newest, samples.get(newest, np.nan), lowest_by_hand(samples, 60)]
        for window in WINDOWS:
            inside = [value for at, value in samples.items() if at > now - window] or [np.nan]
            found += [stats.mean[window][row], stats.std[window][row], stats.samples.percentile(window, 95)[row]]
            expected += [np.mean(inside), np.std(inside), np.percentile(inside, 95)]
        assert found == pytest.approx(expected, abs=1e-9, nan_ok=True)


def filled(values, step=15):
    windows = Windows(["a"])
    for turn, value in enumerate(values):
        windows.append(turn * step, {CPU: [value]})
    return windows


def test_a_steady_load_is_exact():
    stats = filled([0.1] * 200).snapshot(2985).signals[CPU]
    assert (stats.mean[900][0], stats.std[900][0]) == (0.1, 0.0)


def test_lowest_needs_samples_over_the_whole_time_without_a_gap():
    def lowest(values):
        return filled(values, 60).snapshot(0).signals[CPU].samples.lowest(300)[0]

    assert lowest([0.1, 0.95, 0.92, 0.95, 0.95, 0.95, 0.95]) == 0.92
    assert lowest([0.1, 0.95, 0.95, 0.95, 0.95, 0.95]) == 0.1
    assert np.isnan(lowest([0.95] * 5))
    assert np.isnan(lowest([0.95, 0.95, np.nan, np.nan, 0.95, 0.95, 0.95]))


def test_a_snapshot_does_not_change_with_later_samples():
    windows = filled([0.2] * 100)
    stats = windows.snapshot(1485).signals[CPU]
    for turn in range(100, 200):
        windows.append(turn * 15, {CPU: [0.9]})
    assert (stats.latest[0], stats.latest_time[0], stats.samples.percentile(900, 100)[0]) == (0.2, 1485, 0.2)


def test_a_flood_of_samples_keeps_the_newest_within_the_limit(monkeypatch):
    monkeypatch.setattr(module, "MAX_SAMPLES", 200)
    windows = Windows(["flood", "quiet"])
    times = np.arange(1000) / 10
    windows.add(CPU, np.zeros(1000, int), times, times)
    windows.append(100, {CPU: [100, 0.5]})
    stats = windows.snapshot(100).signals[CPU]
    assert stats.samples.percentile(300, 0).tolist() == [90.1, 0.5]
