from unittest.mock import AsyncMock

import pytest

from loadaware.base.kube.errors import KubeError
from loadaware.daemon.evicting.taint import set_taint


async def test_a_reply_that_is_no_node_is_a_failure_of_the_api_server():
    """Any other error would stop a daemon that is clearing taints with eviction off."""
    kube = AsyncMock(**{"request.return_value": b"<html>a proxy's page</html>"})
    with pytest.raises(KubeError, match="the reply is not a Node"):
        await set_taint(kube, "a", wanted=False)
