from unittest import mock

import msgspec
import pytest
from prometheus_client import CollectorRegistry

from loadaware.daemon.steering.second_scheduler import STAND_IN, Lease, SecondScheduler


def ongoing(events, now):
    """`events` are (when we saw it, renewTime, holder), for a Lease of 15 s."""
    scheduler = SecondScheduler("scheduler", None, "default", CollectorRegistry())
    with mock.patch("time.monotonic") as clock:
        for clock.return_value, renewed, holder in events:
            spec = {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": renewed}
            scheduler.mirror.set(msgspec.convert({"metadata": {"name": "scheduler"}, "spec": spec}, Lease))
        clock.return_value = now
        return scheduler.leading


STEADY = [(0, "a", "one"), (2, "b", "one")]


@pytest.mark.parametrize(
    ("events", "now", "expected"),
    [
        pytest.param([], 0, False, id="no Lease"),
        pytest.param(STEADY[:1], 0, False, id="a dead scheduler's Lease, just listed"),
        pytest.param([(0, "a", "one"), (2, "a", "one")], 2, False, id="listed twice"),
        pytest.param(STEADY, 9, True, id="a renewal is late"),
        pytest.param(STEADY, 10, False, id="renewals have stopped"),
        pytest.param([*STEADY, (3, "c", "")], 3, False, id="released on SIGTERM"),
        pytest.param([*STEADY, (3, "b", STAND_IN)], 3, False, id="being taken from its holder"),
        pytest.param([*STEADY, (60, "c", "one")], 60, False, id="one renewal of unknown age after a broken watch"),
        pytest.param([*STEADY, (18, "c", "two"), (20, "d", "two")], 20, True, id="a standby took over"),
    ],
)
def test_a_scheduler_leads_only_while_it_is_seen_renewing(events, now, expected):
    assert ongoing(events, now) == expected
