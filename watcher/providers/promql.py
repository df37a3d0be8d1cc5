"""The little that we need to know about the text of a PromQL query."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Final

from loadaware.base.settings import parse_duration

_STRING: Final = r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|`[^`]*+`"""
_MATCHERS: Final = rf"\{{(?:{_STRING}|[^{{}}\"'`])*+\}}"
_TOKEN: Final = re.compile(
    rf"""{_STRING} | \#[^\n]* | \[(?P<range>[^\]:]*)[^\]]*\] | \.?\d[\w.]*
    | (?i:by|without|on|ignoring|group_left|group_right)\s*\([^)]*\)
    | (?i:and|or|unless|atan2|bool|offset|group_left|group_right|inf|nan)(?![\w:])
    | [A-Za-z_]\w*+(?=\s*(?:\(|(?i:by|without)\s*\())
    | (?P<selector>[A-Za-z_:][\w:]*(?:\s*{_MATCHERS})?|{_MATCHERS})""",
    re.VERBOSE,
)
# By convention a recording rule ends with its operations, as in `instance:node_cpu_utilisation:rate5m`.
_RULE_RANGE: Final = re.compile(r"[\w:]+:\w*?rate(\d+[smh])\b")


def quote(value: str) -> str:
    """`value` as a PromQL string literal."""
    return json.dumps(value, ensure_ascii=False)


def label_name(name: str) -> str:
    """Prometheus 3 takes any name in quotes, such as OpenTelemetry's `k8s.node.name`. Older ones take no quotes."""
    return name if name.isascii() and name.isidentifier() else quote(name)


def duration(seconds: float) -> str:
    milliseconds = max(round(seconds * 1000), 1)
    return f"{milliseconds}ms" if milliseconds % 1000 else f"{milliseconds // 1000}s"


def _selector_tokens(query: str) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(query) if token["selector"])


def selectors(query: str) -> list[str]:
    """The distinct series selectors in a query, in order."""
    return list(dict.fromkeys(token[0] for token in _selector_tokens(query)))


def needed_ranges(query: str) -> list[str]:
    """The selectors that are read over a range, as in a rate. None if an `or` may give results without them."""
    if any(token[0].lower() == "or" for token in _TOKEN.finditer(query)):
        return []
    return list(dict.fromkeys(t[0] for t in _selector_tokens(query) if query[t.end() :].lstrip().startswith("[")))


def is_selector(query: str) -> bool:
    return [token[0] for token in _selector_tokens(query)] == [query.strip()]


def with_matcher(query: str, label: str, value: str, operator: str = "=") -> str:
    """The query with `label="value"` added to each of its selectors."""
    for token in reversed(list(_selector_tokens(query))):
        name, _, rest = token[0].partition("{")
        others = rest[:-1].strip()
        matchers = f"{label_name(label)}{operator}{quote(value)}" + (f",{others}" if others else "")
        query = f"{query[: token.start()]}{name.rstrip()}{{{matchers}}}{query[token.end() :]}"
    return query


def ranges(query: str) -> list[float]:
    """The seconds in each `[5m]` or `[300]` of a query."""
    seconds = []
    for token in _TOKEN.finditer(query):
        # Such as Grafana's `[$__interval]`, which the source will refuse.
        with suppress(ValueError):
            seconds.append(parse_duration((token["range"] or "").replace("_", "")))
    return seconds


def smoothing(query: str) -> float:
    """The time that a query averages over, as far as its text shows."""
    named = [5 * 60.0 for selector in selectors(query) if selector.partition("{")[0] == "instance:node_cpu:ratio"]
    named += [parse_duration(text) for text in _RULE_RANGE.findall(query) if text[0] != "0"]
    return max((*ranges(query), *named), default=0.0)
