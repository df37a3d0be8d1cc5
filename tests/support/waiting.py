"""Waiting on a condition, in place of sleeping."""

import time


def wait_for(condition, timeout=60, what=None, *, interval=0.1):
    """Calls `condition` until it returns something true, and returns that.

    A failed `assert` inside it means "not yet", and the last one is shown on timeout.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := condition():
                return last
        except AssertionError as failure:
            last = failure
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition.__name__}; last saw: {last}")
        time.sleep(interval)
