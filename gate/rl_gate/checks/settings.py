"""What a policy can tell a check: the terms that hold for all, and the base of each check's own settings."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from rl_gate.verdict import Completeness, Level

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[int, Field(ge=1)]
Threshold = Annotated[float, Field(ge=0)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True)


class Terms(Strict):
    """The keys at the top of a policy."""

    success_threshold: float | None = Field(
        default=None, description="A sample with no `success` is one if its reward is at least this.", examples=[1.0]
    )
    min_completeness: Completeness = Field(default="inferred", description='Or "declared" or "sealed".')


class Settings(Strict):
    # None stands for the check's default, which differs from "required" where the check does not apply.
    level: Level | None = None
    _terms: Terms = PrivateAttr()

    @property
    def terms(self) -> Terms:
        return self._terms

    def under(self, terms: Terms) -> Self:
        settings = self.model_copy()
        settings._terms = terms
        return settings


class EvidenceSettings(Settings):
    level: Literal["required"] | None = None
