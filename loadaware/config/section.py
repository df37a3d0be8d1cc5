"""The base of a part of a file in which a key may be left empty."""

from typing import Any, ClassVar

from pydantic import model_validator

from watcher.settings import Settings


class Section(Settings):
    # The values that stand for the default. A key whose lines are all commented out has the value null.
    empty: ClassVar[tuple[object, ...]] = (None,)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {field.alias for field in cls.model_fields.values()}
        return {key: value for key, value in data.items() if key not in known or value not in cls.empty}
