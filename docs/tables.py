"""Writes the manual's reference tables from the code: `make docs`.

A table stands between `<!-- generated: NAME -->` and `<!-- end -->`. A setting's text is its field's description.
"""

import re
from pathlib import Path

import typer
from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from loadaware.cli import build_app
from loadaware.cli.serve_flags import SETTING_FLAGS
from loadaware.config.model import Configuration
from watcher.settings import ProviderSettings

PAGES = sorted(Path(__file__).parent.glob("*.md"))


def shown(field):
    """A default as one would write it in the file; nothing if there is none to speak of."""
    value = field.get_default(call_default_factory=True)
    if isinstance(value, bool):
        return str(value).lower()
    if value in (None, "", {}, []) or isinstance(value, BaseModel):
        return ""
    if any(getattr(part, "func", None) and part.func.__name__ == "_to_seconds" for part in field.metadata):
        unit, seconds = next(pair for pair in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)) if value % pair[1] == 0)
        return f"`{value // seconds}{unit}`"
    if isinstance(value, dict):
        return "`{" + ", ".join(f"{key}: {entry}" for key, entry in value.items()) + "}`"
    return f"{value >> 20} MiB" if isinstance(value, int) and value >= 2**20 else f"`{value}`"


def keys(model, prefix=""):
    """A section with a description is one row, and one without has a row for each of its keys."""
    for field in model.model_fields.values():
        if field.description:
            yield prefix + field.alias, field
        elif isinstance(field.default, BaseModel):
            yield from keys(type(field.default), f"{prefix}{field.alias}.")


def flags_of(key):
    for setting, annotation in SETTING_FLAGS.items():
        if f"{'.'.join(map(to_camel, setting.split('.')))}.".startswith(f"{key}."):
            # typer takes an Option's first argument for its default.
            yield f"`{annotation.__metadata__[0].default.partition('/')[0]}`"


def provider():
    yield "Key", "Default", "Meaning"
    for key, field in keys(ProviderSettings):
        yield f"`{key}`", shown(field), field.description


def configuration():
    yield "Key", "Flag", "Default", "Meaning"
    for key, field in keys(Configuration):
        yield f"`{key}`", ", ".join(flags_of(key)), shown(field), field.description


def commands():
    yield "Command", "Does"
    for name, command in typer.main.get_command(build_app()).commands.items():
        yield f"`{name}`", command.help.partition(". ")[0].rstrip(".")


TABLES = {table.__name__: table for table in (provider, configuration, commands)}


def with_tables(text):
    def filled(match):
        header, *rows = TABLES[match[1]]()
        lines = ["| " + " | ".join(row) + " |" for row in (header, *rows)]
        lines.insert(1, "|" + "---|" * len(header))
        return f"<!-- generated: {match[1]} -->\n" + re.sub(" +", " ", "\n".join(lines)) + "\n<!-- end -->"

    return re.sub(r"<!-- generated: (\w+) -->\n.*?<!-- end -->", filled, text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_tables(page.read_text()))
