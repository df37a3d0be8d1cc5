"""The base of arguments that were written for a Go program."""

from typing import Annotated, Any, Final

from pydantic import AfterValidator, Field, model_validator

from watcher.settings import Settings
from watcher.snapshot import CPU, MEMORY

LARGEST_INT64: Final = 2**63 - 1


class UpstreamArgs(Settings):
    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, data: Any) -> Any:
        """Go reads null, an empty string and an empty list as unset, and Helm templates write them."""
        if not isinstance(data, dict):
            return data
        known = {field.alias for field in cls.model_fields.values()}
        return {key: value for key, value in data.items() if key not in known or value not in (None, "", [])}


class WeightedResource(UpstreamArgs):
    """As kube-scheduler reads it: a weight of 0 means 1."""

    name: str
    weight: Annotated[int, Field(ge=0, le=100), AfterValidator(lambda weight: weight or 1)] = 1


CPU_AND_MEMORY: Final = (WeightedResource(name=CPU), WeightedResource(name=MEMORY))
