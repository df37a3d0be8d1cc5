"""History's job without the rest of the daemon."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock

from loadaware.daemon.learning.checkpoints import Checkpoints
from loadaware.daemon.learning.service import HistoryService
from loadaware.daemon.live_config import LiveConfig


def leadership(holds_lease=True, leader_address=None):
    return SimpleNamespace(holds_lease=holds_lease, leader_address=leader_address, lease_uid="uid", findings=list)


def learning_job(world, learner, kube, registry, role=None):
    role, sync = role or leadership(), AsyncMock(delaying_readiness=nullcontext)
    checkpoints = Checkpoints(learner.history, role, kube, "default", "loadaware", registry)
    return HistoryService(LiveConfig(world.config), sync, role, learner, checkpoints)
