"""Errors that give the path of a mistake and, for a misspelling, the nearest valid name."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

Model = TypeVar("Model", bound=BaseModel)
_MOST_SHOWN = 20


class ConfigError(ValueError):
    """Something that a user wrote cannot be used. The message never repeats a value that could be a secret."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """A hint to append to an error."""
    by_lower = {known.lower(): known for known in valid}
    if not by_lower:
        return "; nothing is expected here"
    if close := difflib.get_close_matches(name[:100].lower(), by_lower, n=1, cutoff=0.5):
        return f"; did you mean {by_lower[close[0]]}?"
    return f"; valid here: {', '.join(by_lower.values())}"


def validate(model: type[Model], data: object, path: str = "") -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        lines = [_describe(model, detail, path) for detail in error.errors(include_input=False)[:_MOST_SHOWN]]
        raise ConfigError("\n".join(dict.fromkeys(lines))) from None


def _describe(model: type[BaseModel], detail: ErrorDetails, path: str) -> str:
    steps = detail["loc"]
    where = (path + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)).removeprefix(".")
    if detail["type"] == "extra_forbidden":
        message = f"unknown key{nearest(str(steps[-1]), _fields(_model_at(model, steps[:-1])))}"
    elif detail["type"] in ("model_type", "model_attributes_type"):
        message = "expected a mapping of keys to values"
    else:
        message = detail["msg"].removeprefix("Value error, ")
    return f"{where}: {message}" if where else message


def _fields(model: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def _model_at(model: type[BaseModel], steps: Sequence[int | str]) -> type[BaseModel]:
    """Steps that are not fields are list indexes and map keys, which do not change the model."""
    for step in steps:
        model = _model_in(_fields(model).get(str(step))) or model
    return model


def _model_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
