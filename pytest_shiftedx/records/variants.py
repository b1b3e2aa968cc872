"""Request variants: the same cases, asked of the same server in different ways."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from pytest_shiftedx.records.base import Name, Record
from pytest_shiftedx.records.workload import RequestFields


class Variant(Record):
    """One way to ask a server. Returned by the `shiftedx_variant` fixture."""

    name: Name = "default"
    request: RequestFields = {}
    """Request fields, such as MTPLX's `generation_mode` and `depth`."""
    thinking: bool | None = None
    """In a manifest, null means that no switch was sent to the template or the server."""
    reasoning_effort: str | None = None
    skip_lanes: dict[Name, str] = {}
    """Lanes that cannot run under this variant, each with the reason."""


class VariantSet(Record):
    schema_version: Literal[1] = 1
    name: str = "unnamed"
    description: str = ""
    parent: Name | None = None
    """The variant that the others are compared with."""
    lane_parents: dict[Name, Name] = {}
    """Another parent for a lane that the parent skips."""
    min_speedup: PositiveFloat | None = None
    variants: list[Variant] = Field(min_length=1, max_length=64)

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        names = [variant.name for variant in self.variants]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"more than one variant is called {min(repeated)}")
        if self.parent is None and len(names) > 1:
            raise ValueError(f"parent must name the variant to compare with: one of {', '.join(names)}")
        for parent in filter(None, [self.parent, *self.lane_parents.values()]):
            if parent not in names:
                raise ValueError(f"the parent {parent} is not one of the variants: {', '.join(names)}")
        return self
