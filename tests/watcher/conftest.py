from contextlib import AsyncExitStack

import pytest

from tests.watcher.helpers import watching
from tests.watcher.sources import FakeMetricsServer


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    """Starts a fake source for the length of the test."""

    async def start(source, **options):
        stack.push_async_callback(source.stop)
        return await source.start(**options)

    return start


@pytest.fixture
def watch(stack, tmp_path):
    """Makes a watcher on a fake source. Further arguments are provider settings."""

    async def start(source, known=None, *, user=None, poll_interval=0.2, **settings):
        kube = None
        if isinstance(source, FakeMetricsServer):
            kube = await source.connect(tmp_path, user)
            stack.push_async_callback(kube.close)
        watcher = watching(source.settings(**settings), known, kube=kube, poll_interval=poll_interval)
        return await stack.enter_async_context(watcher)

    return start
