import asyncio
import inspect
import os
from pathlib import Path

import hypothesis
import pytest

from tests.support.process import ROOT, Process

hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("repeatable")

CHATTY_SERVERS = ("etcd", "kube-apiserver", "prometheus")
TEST_STARTED_AT = pytest.StashKey[float]()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(ROOT / "tests" / "e2e"):
            item.add_marker(pytest.mark.e2e)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Shows the end of each relevant process' log under a failure."""
    report = yield
    test_started_at = item.stash.setdefault(TEST_STARTED_AT, call.start)
    if report.failed:
        for process in Process.every:
            if process.running or process.started_at >= test_started_at:
                lines = 3 if process.running and process.name in CHATTY_SERVERS else 30
                report.sections.append((str(process.log_path), process.tail(lines)))
    return report


@pytest.fixture(scope="session")
def shared_data():
    """The folder of traces and reference vectors, which are not part of the repository."""
    folder = os.environ.get("LOADAWARE_TEST_DATA")
    if not folder:
        pytest.skip("set LOADAWARE_TEST_DATA to a folder of traces and reference vectors")
    return Path(folder).resolve(strict=True)


@pytest.fixture
async def no_leaked_tasks():
    yield
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        _, leaked = await asyncio.wait(tasks, timeout=5)
        assert not leaked, "the test left tasks running"


@pytest.fixture(autouse=True)
def _check_async_tests_for_leaks(request):
    if inspect.iscoroutinefunction(request.function):
        request.getfixturevalue("no_leaked_tasks")
