"""The commands that teach: `demo`, `checks`, `init` and `schema`."""

import sys
import textwrap
from contextlib import chdir, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rl_gate.cli.options import AsJson, finish, print_bytes
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import quote

if TYPE_CHECKING:
    from pydantic import BaseModel

_WIDTH = 100


def demo(
    fault: Annotated[
        str | None, typer.Option(metavar="NAME", help="Break the run, with such as dead-grader; `list` names them all.")
    ] = None,
    keep: Annotated[str | None, typer.Option(metavar="FOLDER", help="Keep the tape and checkpoint here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train a tiny GRPO policy, record it, and judge it. Exits with the verdict's code."""
    import tempfile

    from rl_gate.demo import CHECKPOINT, FAULTS, TAPE, train
    from rl_gate.judging import judge

    if fault == "list":
        print("\n".join(f"{name:<18}{meaning}" for name, meaning in FAULTS.items()))
        return
    if fault is not None and fault not in FAULTS:
        raise InputError(f"there is no fault {quote(fault)}. The faults are: {', '.join(FAULTS)}.")
    folder = Path(keep or ".")
    if keep is not None and (taken := [name for name in (TAPE, CHECKPOINT) if (folder / name).exists()]):
        raise InputError(f"{folder / taken[0]} exists. Choose another folder for --keep.")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch) if keep is None else nullcontext():
        print("Training a tiny policy to add two digits" + (f"; {FAULTS[fault]}." if fault else "."), file=sys.stderr)
        try:
            train(folder, fault)
        except OSError as error:
            raise InputError(f"{folder} cannot be written: {error.strerror}. Choose another folder.") from None
        print(f"$ rl-gate judge --tape-events {folder / TAPE} --checkpoint {folder / CHECKPOINT}\n", file=sys.stderr)
        verdict = judge(tape_events=folder / TAPE, checkpoint=folder / CHECKPOINT)
    finish(verdict, as_json=as_json)


def checks(
    check_ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Only these checks.")] = None,
) -> None:
    """Explain each check: its question, rule, default level and settings."""
    from rl_gate.checks.catalog import CHECKS
    from rl_gate.policy import Policy

    policy, paragraphs = Policy().with_flags(require=check_ids or ()), []  # Refuses an unknown id.
    for check in (CHECKS[check_id] for check_id in check_ids or CHECKS):
        level = "always on" if check.family == "evidence" else f"level {check.level}"
        lines = [f"{check.id}  ({check.family}, {level})"]
        lines += textwrap.wrap(
            f"{check.question} {check.rule}", _WIDTH, initial_indent="    ", subsequent_indent="    "
        )
        lines += [f"      {setting}  # {meaning}" for setting, meaning in _settings(policy.checks.of(check.id))]
        paragraphs.append("\n".join(lines))
    print_bytes(("\n\n".join(paragraphs) + "\n").encode())


def init(
    path: Annotated[str, typer.Argument(metavar="[FILE]", help="Where to write it; - prints it.")] = "rl-gate.toml",
) -> None:
    """Write a policy file in which every setting is explained and commented out."""
    from rl_gate.checks.catalog import CHECKS
    from rl_gate.policy import Policy

    policy = Policy()
    lines = [
        "# An rl-gate policy. It is read only when named: rl-gate judge --policy rl-gate.toml",
        "# A level is required (missing data blocks too), block, warn or off. `rl-gate checks` gives each rule.",
        "",
        *(f"# {setting}  # {meaning}" for setting, meaning in _settings(policy)),
    ]
    for check in CHECKS.values():
        settings = [f"# {setting}  # {meaning}" for setting, meaning in _settings(policy.checks.of(check.id))]
        level = [] if check.family == "evidence" else [f'# level = "{check.level}"']
        if level or settings:
            lines += ["", f"[checks.{check.id}]  # {check.question}", *level, *settings]
    text = "\n".join(lines) + "\n"
    if path == "-":
        print_bytes(text.encode())
        return
    try:
        with Path(path).open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"{path} was not written: {error.strerror}. Name another file.") from None
    print(f"Wrote {path}. Use it with: rl-gate judge --policy {path} ...")


def schema(
    which: Annotated[str | None, typer.Argument(metavar="[events|verdict]", help="Only this one.")] = None,
) -> None:
    """Print the JSON Schemas of a tape's events and of the verdict."""
    import operator
    from functools import reduce

    import msgspec
    import orjson

    from rl_gate.verdict import Verdict
    from rl_gate_tape.events import EVENT_TYPES

    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    schemas: dict[str, Any] = {
        "events": dialect | msgspec.json.schema(reduce(operator.or_, EVENT_TYPES.values())),
        "verdict": dialect | Verdict.model_json_schema(),
    }
    if which is not None and which not in schemas:
        raise InputError(f"there is no schema {quote(which)}. The schemas are: {', '.join(schemas)}.")
    print_bytes(orjson.dumps(schemas[which] if which else schemas, option=orjson.OPT_INDENT_2) + b"\n")


def _settings(model: "BaseModel") -> list[tuple[str, str]]:
    """Each setting as TOML, with its default or an example, and what it means."""
    import json

    fields = type(model).model_fields.items()
    return [
        (
            f"{name} = {json.dumps(field.examples[0] if field.examples else field.default)}",
            field.description + (" Unset by default." if field.examples else ""),
        )
        for name, field in fields
        if field.description
    ]
