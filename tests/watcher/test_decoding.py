import json

import msgspec
import pytest

from watcher.providers.decoding import LongList, decode


class Envelope(msgspec.Struct):
    result: list[msgspec.Raw]
    warnings: list[str]


@pytest.mark.parametrize("layout", [{"separators": (",", ":")}, {}, {"indent": 1}])
@pytest.mark.parametrize("count", [0, 1, 2, 3, 500])
async def test_a_long_list_comes_whole_and_in_order_whatever_its_text_holds(layout, count):
    decoy = '},{"metric":'
    items = [{"metric": {"n": str(number), decoy: decoy * (number % 5)}} for number in range(count)]
    body = json.dumps({"result": items, "warnings": [decoy]}, **layout).encode()
    parts = await LongList.cut(body, "metric")
    envelope = decode(parts.outline, Envelope)
    assert [item async for run in parts.items(envelope.result, dict) for item in run] == items
    assert envelope.warnings == [decoy]
    assert len(parts.outline) < 5000 or "indent" in layout
