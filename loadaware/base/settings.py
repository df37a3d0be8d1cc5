"""The base of all configuration models, durations and URLs."""

import math
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Final, Literal
from urllib.parse import urlsplit

import durationpy
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

# About that of Go, and within what dates and timers can hold.
_LONGEST_DURATION: Final = 9e9


class Settings(BaseModel):
    """Immutable, strict about unknown keys, and silent about input values, which may be secrets."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        populate_by_name=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
    )


def parse_duration(text: str) -> float:
    """Seconds in Go-style text such as `1h30m`. Days (`3d`), weeks (`1w`) and bare seconds are accepted too."""
    text = text.strip()
    seconds = math.nan
    with suppress(ValueError):
        # To the library "mm" is months, which nobody who types it means.
        if "mm" not in text:
            seconds = durationpy.from_str(text if any(map(str.isalpha, text)) else f"{text}s").total_seconds()
    if not 0 < seconds <= _LONGEST_DURATION:
        raise ValueError(f"{text[:64]!r} is not a positive duration such as 15s, 1h30m or 3d")
    return seconds


def is_base_url(text: str) -> bool:
    """Whether this is an http or https URL that a path can be appended to."""
    try:
        url = urlsplit(text)
        has_server = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
    return has_server and text.isprintable() and not any(mark in text for mark in " ?#")


def _to_seconds(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a duration such as 15s, 1h30m or 3d")
    return parse_duration(value) if isinstance(value, str) else value


Duration = Annotated[float, Field(gt=0, le=_LONGEST_DURATION, allow_inf_nan=False), BeforeValidator(_to_seconds)]

Mode = Literal["off", "dry-run", "enforce"]
# YAML reads an unquoted `off` as false.
ModeSetting = Annotated[Mode, BeforeValidator(lambda mode: "off" if mode is False else mode)]


class Section(Settings):
    """A part of a file in which a key may be left empty."""

    # The values that stand for the default. A key whose lines are all commented out has the value null.
    empty: ClassVar[tuple[object, ...]] = (None,)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {field.alias for field in cls.model_fields.values()}
        return {key: value for key, value in data.items() if key not in known or value not in cls.empty}
