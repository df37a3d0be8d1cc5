"""Reads the YAML and JSON files that users write."""

import re
from pathlib import Path
from typing import Any, Final

import yaml

from loadaware.base.errors import ConfigError

# What a ConfigMap can hold.
MAX_FILE_BYTES: Final = 2**20
_MAX_VALUES: Final = 500_000
# The parser quotes the text that it stumbled on, which may be a secret.
_QUOTED: Final = re.compile(r""" ?(['"])(?!<|\\)[^'"]{3,}\1""")


def read_documents(path: Path) -> list[dict[str, Any]]:
    """Every document in the file that is not empty; there is at least one."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the file: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError("the file is larger than the limit of 1 MiB")
    return parse_documents(content)


def parse_documents(content: bytes) -> list[dict[str, Any]]:
    documents = [document for document in _parse(content) if document is not None]
    if not documents:
        raise ConfigError("the file is empty")
    if not all(isinstance(document, dict) for document in documents):
        raise ConfigError("expected a mapping of keys to values at the top of the file")
    return documents


def objects_in(documents: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """With the items in place of each List, which is how `kubectl get` gives several objects."""
    objects: list[dict[str, Any]] = []
    for document in documents:
        items = document.get("items") if document.get("kind") == "List" else None
        objects += [item for item in items if isinstance(item, dict)] if isinstance(items, list) else [document]
    return objects


def _parse(content: bytes) -> list[Any]:
    try:
        return list(yaml.load_all(content, _Loader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        problem = _QUOTED.sub("", error.problem or "")
        # It comes with text that is pasted from a web page, and cannot be seen.
        if (at := content.find("\N{NO-BREAK SPACE}".encode())) >= 0:
            problem += f"; line {len(content[: at + 1].splitlines())} has a no-break space, which is no blank to YAML"
        raise ConfigError(f"{where}not valid YAML: {problem}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"not UTF-8 or UTF-16 text: {error.reason} at position {error.position}") from None
    except RecursionError:
        raise ConfigError("the file is nested too deeply, or an anchor contains itself") from None
    except ConfigError:
        raise
    except (ValueError, LookupError, AttributeError):
        raise ConfigError("not valid YAML: a date, number or tagged value cannot be read") from None


class _Loader(yaml.SafeLoader):
    """PyYAML lets a repeated key replace the first in silence, and aliases multiply a file without limit."""

    def construct_document(self, node: yaml.Node) -> Any:
        if _checked_size(node, {}) > _MAX_VALUES:
            raise ConfigError(f"the file's aliases expand to more than {_MAX_VALUES:,} values")
        return super().construct_document(node)

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        """JSON writes an emoji as two escapes, which PyYAML leaves as text that cannot be encoded."""
        return str(super().construct_scalar(node)).encode("utf-16", "surrogatepass").decode("utf-16")

    def scan_to_next_token(self) -> None:
        """A tab is a blank in JSON, and in YAML wherever it does not indent. PyYAML refuses it everywhere."""
        super().scan_to_next_token()
        while self.peek() == "\t" and (self.flow_level or not self.allow_simple_key):
            self.forward()
            super().scan_to_next_token()


def _checked_size(node: yaml.Node, sizes: dict[int, int]) -> int:
    if id(node) not in sizes:
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            children = [child for pair in node.value for child in pair]
            _refuse_repeats([key for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
        sizes[id(node)] = 1 + sum(_checked_size(child, sizes) for child in children)
    return sizes[id(node)]


def _refuse_repeats(keys: list[yaml.ScalarNode]) -> None:
    seen = set()
    for key in keys:
        if key.value in seen and key.value != "<<":
            raise ConfigError(f"line {key.start_mark.line + 1}: the key {key.value} appears twice")
        seen.add(key.value)
