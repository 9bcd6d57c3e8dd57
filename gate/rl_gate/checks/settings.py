"""What a policy can tell a check: the terms that hold for all, and the base of each check's own settings."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, field_validator, model_validator

from rl_gate.checks.outcome import Kind
from rl_gate.verdict import Level, Profile

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[int, Field(ge=1)]
Threshold = Annotated[float, Field(ge=0)]
MetricName = Literal[
    "reward",
    "success",
    "eval",
    "scores",
    "flat_groups",
    "truncated",
    "length",
    "entropy",
    "kl",
    "grad_norm",
    "lr",
    "loss",
    "logprob_gap",
]


COLUMN_NAMES = (
    "step",
    "task",
    "domain",
    "split",
    "reward",
    "success",
    "prompt",
    "completion",
    "reference",
    "length",
    "status",
)


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True)


class Guard(Strict):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("needs a min or a max")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("has a min above its max")
        return self


class BenchmarkRules(Strict):
    """A table `[benchmarks.NAME]`. Its limits are in the unit of the benchmark's score."""

    metric: Annotated[str, Field(min_length=1)] | None = Field(
        default=None, description="The one score to watch. Without it, all are watched."
    )
    min: float | None = Field(default=None, description="The lowest score allowed, where higher is better.")
    max: float | None = Field(default=None, description="The highest score allowed, where lower is better.")
    margin: Annotated[float, Field(gt=0)] | None = Field(
        default=None, description="Its own margin. Two points are 0.02 of a score from 0 to 1, and 2 of one out of 100."
    )
    chance: float | None = Field(
        default=None, description="What guessing scores, which an export must beat. lm-eval and Inspect often show it."
    )
    lower_is_better: bool = Field(default=False, description="For a harness that does not record the direction.")
    may_fall: bool = Field(
        default=False, description="A fall only warns, and the general margin does not apply. Its own limits hold."
    )

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if self.lower_is_better and self.min is not None:
            raise ValueError("has a min, and where lower is better, max takes its place")
        return self

    def without_limits(self) -> Self:
        return self.model_copy(update=dict.fromkeys(("min", "max", "margin")))


class DomainTerms(Strict):
    may_fall: bool = Field(default=False, description="Findings on this domain's scores only warn.")
    required: bool = Field(default=False, description="Inconclusive unless the judged version has evidence on it.")
    min: float | None = Field(default=None, description="Fails if its score is clearly lower.", examples=[0.95])


class Terms(Strict):
    """The keys at the top of a policy."""

    profile: Profile = Field(default="default", description="default, or release for a model shown to be better.")
    objective: Annotated[str, Field(min_length=1)] | None = Field(
        default=None, description="What a gain is measured in: reward, success or a reward part.", examples=["success"]
    )
    success_threshold: float | None = Field(
        default=None, description="Where `success` is null, a reward of this or more counts as one.", examples=[1.0]
    )
    min_completeness: Literal["sealed", "declared", "inferred"] = Field(
        default="inferred", description="Inconclusive below this: inferred, declared or sealed."
    )
    accept_metrics: bool = Field(default=False, description="Let a log of step averages, or a table of samples, pass.")
    metrics: dict[MetricName, str] = {}
    columns: dict[str, str] = {}
    guards: dict[str, Guard] = {}
    domains: dict[str, DomainTerms] = {}

    @property
    def domains_that_may_fall(self) -> frozenset[str]:
        return frozenset(name for name, own in self.domains.items() if own.may_fall)

    benchmarks: dict[str, BenchmarkRules] = {}

    @property
    def benchmark_margin(self) -> float | None:
        """A setting of the check on benchmarks, which the checks that rest on benchmarks need too."""
        return None

    @field_validator("columns", mode="before")
    @classmethod
    def _names_of_columns(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        # TOML reads `part.format = "x"` as a table named part.
        parts = given["part"] if isinstance(given.get("part"), dict) else None
        flat = {name: key for name, key in given.items() if parts is None or name != "part"}
        flat |= {f"part.{name}": key for name, key in (parts or {}).items()}
        for name in flat:
            if name not in COLUMN_NAMES and not (name.startswith("part.") and name != "part."):
                raise ValueError(f'has no name "{name}". The names are: {", ".join(COLUMN_NAMES)} and part.NAME')
        return flat


class Settings(Strict):
    # None stands for the check's default, which differs from "required" where the check does not apply.
    level: Level | None = None
    _terms: Terms = PrivateAttr()

    @property
    def terms(self) -> Terms:
        return self._terms

    @property
    def warning_sign(self) -> Kind:
        """For what a sound model can show too, in a check that blocks by default.

        It counts as a violation under `release`, and for a user who chose the check's level.
        """
        return Kind.VIOLATION if self.level or self.terms.profile == "release" else Kind.WARNING

    def under(self, terms: Terms) -> Self:
        settings = self.model_copy()
        settings._terms = terms
        return settings


class EvidenceSettings(Settings):
    level: Literal["required"] | None = None
