"""The policy: each check's level and thresholds, from a TOML file and the command line's flags."""

import difflib
import hashlib
import tomllib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rl_gate.verdict import Completeness, Level
from rl_gate_tape.errors import DamagedFile, InputError
from rl_gate_tape.streams import Stream
from rl_gate_tape.text import describe, printable, quote

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[int, Field(ge=1)]
Threshold = Annotated[float, Field(ge=0)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True)


class Settings(_Strict):
    # None stands for the check's default, which differs from "required" where the check does not apply.
    level: Level | None = None


class EvidenceSettings(Settings):
    level: Literal["required"] | None = None


class RewardsNumeric(EvidenceSettings):
    max_unscored: Share = Field(default=0.0, description="The share of samples that may lack a reward, with a status.")


class Complete(EvidenceSettings):
    uneven_rounds: bool = Field(default=False, description="Allow uneven steps, unsampled versions and unequal rounds.")
    partial_rounds: bool = Field(default=False, description="Accept rounds that the engine wrote only up to its cap.")
    rounds: Positive | None = Field(default=None, description="The fewest training rounds.", examples=[100])
    groups_per_round: Positive | None = Field(default=None, description="The fewest groups in a round.", examples=[8])
    group_size: Positive | None = Field(default=None, description="The fewest samples in a group.", examples=[8])


class ScorerHealth(Settings):
    required_parts: list[str] = Field(default=[], description="Reward parts that every sample must have.")
    optional_parts: list[str] = Field(default=[], description="Reward parts that may stay null.")
    max_run_share: Share = Field(default=0.05, description="The share of the run that may be badly scored.")
    max_round_share: Share = Field(default=0.5, description="The share of one round that may be badly scored.")


class SignalAlive(Settings):
    min_groups: Positive = Field(
        default=40, description="The fewest flat groups that count; the run needs twice as many."
    )
    min_varying_share: Annotated[float, Field(ge=0, lt=1)] = Field(
        default=0.01, description="For `watch`: a healthy run's lowest share of varying groups; 0 turns the rule off."
    )


class NoCollapse(Settings):
    max_loss_share: Share = Field(default=0.5, description="The share of the way from best to floor that may be lost.")
    standard_errors: Threshold = Field(default=4.0, description="The loss must also exceed this many standard errors.")


class UpdatesApplied(Settings):
    max_share: Share = Field(default=0.2, description="The share of rounds with signal that may lack an update.")


class AdvantagesMatch(Settings):
    max_share: Share = Field(default=0.01, description="The share of groups whose advantages may be wrong.")


class SamplerInSync(Settings):
    max_gap: Threshold = Field(default=0.1, description="The largest healthy logprob_gap.")
    rounds: Positive = Field(default=3, description="How many rounds in a row count as drift.")


class Truncation(Settings):
    max_share: Share = Field(default=0.5, description="The share of the last window that may be truncated.")


class DistinctCompletions(Settings):
    max_share: Share = Field(default=0.25, description="The share of long completions that may repeat a sibling.")
    min_length: Annotated[int, Field(ge=0)] = Field(
        default=32, description="Completions up to this length are left out."
    )


class Baseline(Settings):
    margin: Annotated[float, Field(gt=0)] | None = Field(
        default=None, description='"Not worse by more than this"; without it, "better".', examples=[0.05]
    )


class Checks(_Strict):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))

    readable: EvidenceSettings = Field(default_factory=EvidenceSettings)
    integrity: EvidenceSettings = Field(default_factory=EvidenceSettings)
    has_samples: EvidenceSettings = Field(default_factory=EvidenceSettings)
    rewards_numeric: RewardsNumeric = Field(default_factory=RewardsNumeric)
    complete: Complete = Field(default_factory=Complete)
    finished: EvidenceSettings = Field(default_factory=EvidenceSettings)
    success_present: Settings = Field(default_factory=Settings)
    reward_varies: Settings = Field(default_factory=Settings)
    any_success: Settings = Field(default_factory=Settings)
    advantage_nonzero: Settings = Field(default_factory=Settings)
    policy_updated: Settings = Field(default_factory=Settings)
    scorer_health: ScorerHealth = Field(default_factory=ScorerHealth)
    signal_alive: SignalAlive = Field(default_factory=SignalAlive)
    no_collapse: NoCollapse = Field(default_factory=NoCollapse)
    metrics_finite: Settings = Field(default_factory=Settings)
    updates_applied: UpdatesApplied = Field(default_factory=UpdatesApplied)
    advantages_match: AdvantagesMatch = Field(default_factory=AdvantagesMatch)
    resume_continuous: Settings = Field(default_factory=Settings)
    checkpoint_matches: Settings = Field(default_factory=Settings)
    sampler_in_sync: SamplerInSync = Field(default_factory=SamplerInSync)
    truncation: Truncation = Field(default_factory=Truncation)
    distinct_completions: DistinctCompletions = Field(default_factory=DistinctCompletions)
    eval_held_out: Settings = Field(default_factory=Settings)
    improved: Settings = Field(default_factory=Settings)
    baseline: Baseline = Field(default_factory=Baseline)

    def of(self, check_id: str) -> Settings:
        settings: Settings = getattr(self, check_id.replace("-", "_"))
        return settings


class Policy(_Strict):
    success_threshold: float | None = Field(
        default=None, description="A sample with no `success` is one if its reward is at least this.", examples=[1.0]
    )
    min_completeness: Completeness = Field(default="inferred", description='Or "declared" or "sealed".')
    checks: Checks = Field(default_factory=Checks)

    @property
    def digest(self) -> str:
        settings = self.model_dump(mode="json", by_alias=True)
        return "sha256:" + hashlib.sha256(orjson.dumps(settings, option=orjson.OPT_SORT_KEYS)).hexdigest()

    def with_flags(
        self,
        *,
        require: Iterable[str] = (),
        skip: Iterable[str] = (),
        success_threshold: float | None = None,
        **minimums: int | None,
    ) -> Self:
        """This policy under the command line's flags. `minimums` are the settings of `complete`."""
        settings = self.model_dump(by_alias=True)
        checks = settings["checks"]
        if both := set(require) & set(skip):
            raise InputError(f"{quote(min(both))} is given to both --require and --skip. Choose one.")
        for level, check_ids in (("required", require), ("off", skip)):
            for check_id in check_ids:
                checks.setdefault(check_id, {})["level"] = level
        checks["complete"] |= {name: count for name, count in minimums.items() if count is not None}
        if success_threshold is not None:
            settings["success_threshold"] = success_threshold
        try:
            return self.model_validate(settings)
        except ValidationError as error:
            raise InputError("\n".join(_explain(problem) for problem in error.errors())) from None

    def for_other_evidence(self) -> Self:
        """For a baseline or a queue: without what describes the judged run alone, such as its length."""
        own = self.checks.complete
        complete = Complete(uneven_rounds=own.uneven_rounds, partial_rounds=own.partial_rounds)
        checks = self.checks.model_copy(update={"complete": complete, "integrity": EvidenceSettings()})
        return self.model_copy(update={"checks": checks, "min_completeness": "inferred"})


def load_policy(path: str | None) -> Policy:
    if path is None:
        return Policy()
    stream = Stream(path)
    try:
        text = b"".join(stream.text()).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        return Policy.model_validate(tomllib.loads(text))
    except (UnicodeError, DamagedFile):
        raise InputError(f"{stream.name} is not UTF-8 text. Save the policy as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{stream.name} is not valid TOML: {error}. `rl-gate init` writes an example.") from None
    except ValidationError as error:
        problems = (f"{stream.name}{_line_of(text, each['loc'])}: {_explain(each)}" for each in error.errors())
        raise InputError("\n".join(problems)) from None


def _explain(problem: Mapping[str, Any]) -> str:
    *parents, key = (str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        valid = _keys_under(parents)
        near = difflib.get_close_matches(key, valid, n=1)
        guess = f" Did you mean {near[0]}?" if near else ""
        noun = "check" if parents == ["checks"] else "key"
        return f"there is no {noun} {quote(key)}.{guess} The {noun}s are: {', '.join(valid)}."
    if key == "level" and isinstance(Checks().of(parents[-1]), EvidenceSettings):
        return f"{parents[-1]} is an evidence check, which cannot be turned off or down. See `rl-gate checks`."
    given = problem["input"]
    value = describe(given) if isinstance(given, str | int | float | list | dict) else "a date"
    rule = "should be a table" if problem["type"] == "model_type" else problem["msg"].removeprefix("Input ")
    return printable(f"{'.'.join([*parents, key])} is {value}, and {rule}.")


def _keys_under(parents: list[str]) -> list[str]:
    table: Any = Policy().model_dump(by_alias=True)
    for parent in parents:
        table = table[parent]
    return list(table)


def _line_of(text: str, place: tuple[int | str, ...]) -> str:
    """The first line that names each part of the place in turn. tomllib keeps no positions."""
    lines, number = [line.partition("#")[0] for line in text.split("\n")], 0
    for part in filter(lambda part: isinstance(part, str), place):
        number = next((at for at in range(number, len(lines)) if str(part) in lines[at]), -1)
        if number < 0:
            return ""
    return f":{number + 1}"
