"""The policy: each check's level and thresholds, from a TOML file and the command line's flags."""

import difflib
import hashlib
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, Self, get_args

import orjson
from pydantic import Field, ValidationError, create_model

from rl_gate.checks.catalog import BY_ROLE, CHECKS
from rl_gate.checks.declaration import Check, Role
from rl_gate.checks.settings import BenchmarkRules, DomainTerms, Guard, MetricName, Settings, Strict, Terms
from rl_gate.policy.waivers import Waiver
from rl_gate.verdict import Level
from rl_gate_tape.errors import DamagedFile, InputError
from rl_gate_tape.files.streams import Stream
from rl_gate_tape.text import describe, printable, quote

# Defaults need no validation, and calling each class would build a validator for it at every start.
_TABLES: dict[str, Any] = {
    check.id: (check.settings, Field(default_factory=check.settings.model_construct)) for check in CHECKS.values()
}
Checks: Any = create_model("Checks", __base__=Strict, __module__=__name__, **_TABLES)

# What each entry of the other tables holds.
_ROWS: dict[str, type[Strict]] = {
    "waivers": Waiver,
    "guards": Guard,
    "benchmarks": BenchmarkRules,
    "domains": DomainTerms,
}


class Policy(Terms):
    checks: Checks = Field(default_factory=Checks.model_construct)
    waivers: list[Waiver] = Field(default=[])

    def settings_of(self, check: Check) -> Settings:
        settings: Settings = getattr(self.checks, check.id)
        return settings.under(self)

    def level_of(self, check: Check) -> Level:
        level: Level | None = getattr(self.checks, check.id).level
        return level or check.levels[self.profile]

    @property
    def benchmark_margin(self) -> float | None:
        margin: float | None = getattr(self.checks, BY_ROLE[Role.BENCHMARKS].id).margin
        return margin

    @property
    def in_effect(self) -> dict[str, Any]:
        """Every setting, with each check's level worked out."""
        settings = self.model_dump(mode="json", exclude={"waivers"})  # They may name other teams' runs.
        for check in CHECKS.values():
            settings["checks"][check.id]["level"] = self.level_of(check)
        return settings

    @property
    def choices(self) -> dict[str, Any]:
        """What differs from the defaults. A later release's new checks and limits leave it as it is."""
        return self.model_dump(mode="json", exclude_defaults=True)

    @property
    def digest(self) -> str:
        return digest_of(self.choices)

    def with_flags(
        self,
        *,
        require: Iterable[str] = (),
        skip: Iterable[str] = (),
        metric: Iterable[str] = (),
        column: Iterable[str] = (),
        **flags: object,
    ) -> Self:
        """This policy under the command line's flags. Each is named as its setting, and None if it was not given."""
        settings = self.model_dump()
        checks = settings["checks"]
        if both := set(require) & set(skip):
            raise InputError(f"{quote(min(both))} is given to both --require and --skip. Choose one.")
        for level, check_ids in (("required", require), ("off", skip)):
            for check_id in check_ids:
                checks.setdefault(check_id, {})["level"] = level
        for flag, pair in [*(("metric", each) for each in metric), *(("column", each) for each in column)]:
            name, equals, key = pair.partition("=")
            if not equals:
                raise InputError(f"--{flag} {quote(pair)} is not NAME=KEY, such as reward=mean_score.")
            settings[f"{flag}s"][name] = key
        tables = {name: checks[check.id] for check in CHECKS.values() for name in check.flags}
        for name, value in flags.items():
            if value is not None:
                tables.get(name, settings)[name] = value
        try:
            return self.model_validate(settings)
        except ValidationError as error:
            raise InputError("\n".join(_explain(problem) for problem in error.errors())) from None


def load_policy(path: str | None) -> Policy:
    if path is None:
        return Policy()
    import tomllib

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


def digest_of(settings: dict[str, Any]) -> str:
    return "sha256:" + hashlib.sha256(orjson.dumps(settings, option=orjson.OPT_SORT_KEYS)).hexdigest()


def _explain(problem: Mapping[str, Any]) -> str:
    *parents, key = (str(part) for part in problem["loc"])
    if parents[:1] == ["metrics"] and key == "[key]":
        return f"there is no metric {quote(parents[-1])}. The metrics are: {', '.join(get_args(MetricName))}."
    if problem["type"] == "extra_forbidden":
        valid = _keys_under(parents)
        near = difflib.get_close_matches(key, valid, n=1)
        guess = f" Did you mean {near[0]}?" if near else ""
        noun = "check" if parents == ["checks"] else "key"
        return f"there is no {noun} {quote(key)}.{guess} The {noun}s are: {', '.join(valid)}."
    if key == "level" and parents[0] == "checks" and CHECKS[parents[-1]].family == "evidence":
        return f"{parents[-1]} is an evidence check, which cannot be turned off or down. See `rl-gate checks`."
    if key == "level" and parents[0] == "checks" and problem.get("ctx", {}).get("expected") == "'required'":
        return f"{parents[-1]} cannot be turned off or down. To let one run through, waive it."
    if problem["type"] == "value_error":
        return printable(f"{'.'.join([*parents, key])} {problem['ctx']['error']}.")
    if problem["type"] == "missing":
        return printable(f"{'.'.join(parents)} has no {key}. It needs: {', '.join(_keys_under(parents))}.")
    given = problem["input"]
    value = describe(given) if isinstance(given, str | int | float | list | dict) else "a date"
    value = f"the string {quote(given)}" if isinstance(given, str) else value
    rule = "should be a table" if problem["type"] == "model_type" else problem["msg"].removeprefix("Input ")
    rule = "should be a date with no quotes, such as 2027-03-01" if problem["type"] == "date_type" else rule
    return printable(f"{'.'.join([*parents, key])} is {value}, and {rule}.")


def _keys_under(parents: list[str]) -> list[str]:
    if parents and parents[0] != "checks":
        return list(_ROWS[parents[0]].model_fields)
    table: Any = Policy().model_dump()
    for parent in parents:
        table = table[parent]
    return list(table)


def _line_of(text: str, place: tuple[int | str, ...]) -> str:
    """The first line that names each part of the place in turn. tomllib keeps no positions."""
    lines, number = [line.partition("#")[0] for line in text.split("\n")], 0
    for before, part in pairwise(("", *place)):
        if part == "[key]":
            continue
        # An index counts the tables of an array, which all have the same heading.
        found = [at for at in range(number, len(lines)) if str(before if isinstance(part, int) else part) in lines[at]]
        if isinstance(part, int):
            number = found[part] if part < len(found) else number
        elif not found:
            return ""
        else:
            number = found[0]
    return f":{number + 1}"
