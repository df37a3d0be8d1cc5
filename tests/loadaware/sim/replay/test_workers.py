import multiprocessing

import pytest

from loadaware.base.errors import ConfigError
from loadaware.sim.replay.workers import run_all
from tests.support import tasks


@pytest.mark.parametrize(
    ("task", "error", "message"), [(tasks.failing, ValueError, "no good"), (tasks.dying, ConfigError, "was killed")]
)
def test_a_task_that_fails_ends_the_others(task, error, message):
    with pytest.raises(error, match=message):
        run_all([tasks.endless, task, tasks.endless], 2, lambda news: None)
    assert multiprocessing.active_children() == []
