"""Train, audit where the fault calls for it, and judge, showing each step as the command that a user would type."""

import sys
import tempfile
from contextlib import chdir, nullcontext
from pathlib import Path

from rl_gate.api import judge
from rl_gate.audit.by_function import Grader, audit_by_function
from rl_gate.demo.training import CHECKPOINT, EARLIER_CHECKPOINTS, FAULTS, TAPE, Fault, train
from rl_gate.evidence.audit import DEFAULT_SAMPLES
from rl_gate.judging.inputs import read_candidate
from rl_gate.policy.policy import Policy
from rl_gate.verdict import Verdict
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import quote

_GRADERS, _AUDIT, _POLICY = "graders.py", "audit.jsonl", "rl-gate.toml"
_SECOND_GRADER = "def is_right(prompt, completion, reference):\n    return completion == str(reference)\n"


def run_demo(fault: str | None, keep: str | None) -> Verdict:
    if fault is not None and fault not in FAULTS:
        raise InputError(f"there is no fault {quote(fault)}. The faults are: {', '.join(FAULTS)}.")
    folder, chosen = Path(keep or "."), FAULTS[fault] if fault else Fault("")
    written = [
        TAPE,
        CHECKPOINT,
        EARLIER_CHECKPOINTS,
        *[_GRADERS, _AUDIT] * chosen.needs_audit,
        *[_POLICY] * bool(chosen.policy),
    ]
    if keep is not None and (taken := [name for name in written if (folder / name).exists()]):
        raise InputError(f"{folder / taken[0]} exists. Choose another folder for --keep.")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch) if keep is None else nullcontext():
        _say("Training a tiny policy to add two digits" + (f"; {chosen.meaning}." if fault else "."))
        try:
            train(folder, fault)
        except OSError as error:
            where, remedy = (scratch, "Set TMPDIR to") if keep is None else (folder, "Choose")
            raise InputError(f"{where} cannot be written: {error.strerror}. {remedy} another folder.") from None
        verdict = _judge(folder / TAPE, folder / CHECKPOINT, chosen)
    if keep is None:
        _say("These files are not kept. To try the remedies, add --keep FOLDER.\n")
    return verdict


def _judge(tape: Path, checkpoint: Path, fault: Fault) -> Verdict:
    policy = audit = None
    if fault.policy:
        (policy := tape.with_name(_POLICY)).write_text(fault.policy)
        _say(f"$ cat {policy}\n{fault.policy.strip()}")
    if fault.needs_audit:
        _say(
            f"On its tape alone, the verdict is {judge(tape).verdict}. So a second grader checks the rewarded answers."
        )
        _audit(tape, audit := tape.with_name(_AUDIT))
    flags = {"checkpoint": checkpoint, "profile": fault.profile, "policy": policy, "audit": audit}
    given = "".join(f" --{name} {value}" for name, value in flags.items() if value)
    _say(f"$ rl-gate judge {tape}{given}\n")
    return judge(tape, checkpoint=checkpoint, profile=fault.profile, policy=policy, audit=audit)


def _audit(tape: Path, audit: Path) -> None:
    (graders := tape.with_name(_GRADERS)).write_text(_SECOND_GRADER)
    _say(f"$ rl-gate audit {tape} --grader {graders}:is_right --out {audit}")
    judged = read_candidate([str(tape)], None, Policy(), None)
    audit_by_function(judged, DEFAULT_SAMPLES, Grader(str(graders), "is_right", 60, 1), str(audit))


def _say(line: str) -> None:
    print(line, file=sys.stderr)
