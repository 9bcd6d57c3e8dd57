"""The commands that teach: `demo`, `checks`, `init` and `schema`."""

import sys
from contextlib import chdir, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from rl_gate.cli.options import AsJson, ProfileName, finish, print_bytes
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import quote


def demo(
    fault: Annotated[
        str | None, typer.Option(metavar="NAME", help="Inject a fault, such as dead-grader; `list` names them all.")
    ] = None,
    keep: Annotated[str | None, typer.Option(metavar="FOLDER", help="Keep the tape and checkpoint here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train a tiny GRPO policy, record it, and judge it. Exits with the verdict's code."""
    import tempfile

    from rl_gate import demo as lesson
    from rl_gate.judging import judge

    if fault == "list":
        print("\n".join(f"{name:<18}{meaning}" for name, meaning in lesson.FAULTS.items()))
        return
    if fault is not None and fault not in lesson.FAULTS:
        raise InputError(f"there is no fault {quote(fault)}. The faults are: {', '.join(lesson.FAULTS)}.")
    folder, is_audited = Path(keep or "."), fault in lesson.NEEDS_AN_AUDIT
    tape, checkpoint, graders, audit = (
        folder / name for name in (lesson.TAPE, lesson.CHECKPOINT, lesson.GRADERS, lesson.AUDIT)
    )
    written = [tape, checkpoint, graders, audit] if is_audited else [tape, checkpoint]
    if keep is not None and (taken := [path for path in written if path.exists()]):
        raise InputError(f"{taken[0]} exists. Choose another folder for --keep.")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch) if keep is None else nullcontext():
        _say("Training a tiny policy to add two digits" + (f"; {lesson.FAULTS[fault]}." if fault else "."))
        try:
            lesson.train(folder, fault)
        except OSError as error:
            raise InputError(f"{folder} cannot be written: {error.strerror}. Choose another folder.") from None
        if is_audited:
            _audit(tape, graders, audit)
        with_audit = f" --audit {audit}" if is_audited else ""
        _say(f"$ rl-gate judge --tape-events {tape} --checkpoint {checkpoint}{with_audit}\n")
        verdict = judge(tape_events=tape, checkpoint=checkpoint, audit=audit if is_audited else None)
    finish(verdict, as_json=as_json)


def _audit(tape: Path, graders: Path, audit: Path) -> None:
    from rl_gate.auditing.by_function import audit_by_function
    from rl_gate.auditing.grading import Grader
    from rl_gate.cli.samples import read_candidate
    from rl_gate.demo import SECOND_GRADER
    from rl_gate.evidence.audit import DEFAULT_SAMPLES
    from rl_gate.judging import judge
    from rl_gate.policy import Policy

    _say(f"On its tape alone, the verdict is {judge(tape).verdict}. So a second grader checks the rewarded answers.")
    _say(f"$ rl-gate audit {tape} --grader {graders}:is_right --out {audit}")
    graders.write_text(SECOND_GRADER)
    judged = read_candidate([str(tape)], None, Policy(), None)
    audit_by_function(judged, DEFAULT_SAMPLES, Grader(str(graders), "is_right", 60, 1), str(audit))


def _say(line: str) -> None:
    print(line, file=sys.stderr)


def checks(
    check_ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Only these checks.")] = None,
) -> None:
    """Explain each check: its question, rule, default level and settings."""
    from rl_gate import explaining
    from rl_gate.checks.catalog import CHECKS
    from rl_gate.policy import Policy

    Policy().with_flags(require=check_ids or ())  # Refuses an unknown id.
    print_bytes(explaining.as_text(CHECKS[check_id] for check_id in check_ids or CHECKS).encode())


def init(
    path: Annotated[str, typer.Argument(metavar="[FILE]", help="Where to write it; - prints it.")] = "rl-gate.toml",
    profile: ProfileName = None,
) -> None:
    """Write a policy file in which every setting is explained and commented out."""
    from rl_gate import explaining
    from rl_gate.policy import Policy

    text = explaining.as_policy_file(Policy().with_flags(profile=profile).profile)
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
