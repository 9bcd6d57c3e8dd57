"""Advice as its reader can follow it: with a tape and a policy file at hand, or with only a server."""

import json
import re
from datetime import timedelta
from typing import NamedTuple, TypeVar

from rl_gate.judging.advice import other_blockers
from rl_gate.policy.waivers import today
from rl_gate.verdict import CheckpointList, ListedCheckpoint, StoredVerdict, Verdict

_WAIVED_FOR = timedelta(days=30)
_REASON = "This checkpoint does not depend on how the run ends."

# The commands that read a tape, and the page of the run that shows the same.
_PAGES = {
    r"`rl-gate samples PATH --check ([a-z-]+)[^`]*`": r"/samples?check=\1",
    r"`rl-gate samples`": "/samples",
    r"`rl-gate tasks`": "/tasks",
    r"`?rl-gate checkpoints`?": "#checkpoints",
}
_NEEDS_THE_TAPE = re.compile(r"`(rl-gate (?:audit|export-of))")
_IS_PUSHED = re.compile(r"(?<!\S)--(?:audit|benchmarks|benchmarks-before|metric|column|text)(?![\w-])")
_IS_POLICY = re.compile(
    r"(?<!\S)--(?:skip|require|objective|success-threshold|accept-metrics|rounds|group-size|groups-per-round)\b"
)
_IS_A_TABLE = re.compile(r"\[(?:checks|domains|benchmarks|guards)\b[\w.-]*\]")
_IS_LOCAL = re.compile(r"(?<!\S)--adapter-(?:before|after)\b")

Shown = TypeVar("Shown", bound=Verdict)


class Step(NamedTuple):
    words: str
    code: str  # to copy, if any


def judge_command(run: str, baseline: str | None = None, checkpoint: str | None = None) -> str:
    flags = (f" --{name} {value}" for name, value in (("baseline", baseline), ("checkpoint", checkpoint)) if value)
    return f"rl-gate status {run} --judge{''.join(flags)}"


def baseline_named_in(verdict: Verdict) -> str | None:
    """A server calls a run's files by its name, as in "base (file 2)"."""
    path = {each.role: each.path for each in reversed(verdict.evidence.inputs)}.get("baseline")
    return path.partition(" ")[0] if path and isinstance(verdict, StoredVerdict) else None


def for_its_reader(verdict: Shown, baseline: str | None = None) -> Shown:
    """For the words of a report. The stored verdict stays the one that `judge` gives."""
    if not isinstance(verdict, StoredVerdict):
        return verdict
    best, checks = verdict.saved.recommended, []
    for check in verdict.checks:
        remedies = (on_a_server(each.remedy, verdict.run, best, baseline) for each in check.findings)
        findings = [each.model_copy(update={"remedy": own}) for each, own in zip(check.findings, remedies, strict=True)]
        checks.append(check.model_copy(update={"findings": findings}))
    return verdict.model_copy(update={"checks": checks})


def on_a_server(remedy: str, run: str, best: ListedCheckpoint | None = None, baseline: str | None = None) -> str:
    if best is not None:
        remedy = remedy.replace(best.how_to_judge, f"judge it with `{judge_command(run, baseline, best.digest)}`")
    for command, page in _PAGES.items():
        remedy = re.sub(command, f"`/runs/{run}{page}`", remedy)
    notes = (
        (_NEEDS_THE_TAPE, "Run {} where the tape is, and push the run again."),
        (_IS_PUSHED, "Give {} to `rl-gate push`."),
        (_IS_POLICY, "On a server, its policy takes the place of {}."),
        (_IS_A_TABLE, "Whoever runs the server sets {}, in its policy file."),
        (_IS_LOCAL, "Only `rl-gate judge` takes {}."),
    )
    found = ((list(dict.fromkeys(pattern.findall(remedy))), note) for pattern, note in notes)
    return " ".join([remedy, *(note.format(" and ".join(names)) for names, note in found if names)])


def waiver_steps(saved: CheckpointList, run: str | None = None, baseline: str | None = None) -> list[Step]:
    """How to promote the best checkpoint of a run that did not end well. `run` is its name on a server."""
    if (needed := saved.needed_waiver) is None or (best := saved.recommended) is None:
        return []
    goal, expires = f"To promote version {best.policy_version}, waive the check {needed.check}", today() + _WAIVED_FOR
    terms = {"check": needed.check, "status": needed.status, "checkpoint": best.digest, "reason": _REASON}
    if run is None:
        keys = {"run": needed.run_id, **terms, "by": "YOUR NAME"}
        table = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
        return [
            Step(
                f"{goal}. Add this to your policy file, or save it as waiver.toml:",
                "\n".join(["[[waivers]]", *table, f"expires = {expires}"]),
            ),
            Step("Then judge the run again with:", f"--policy waiver.toml {best.as_a_flag}"),
            *_what_is_left(saved),
        ]
    request = (
        f'curl "$RL_GATE_SERVER/v1/runs/{run}/waivers" \\',
        '  -H "Authorization: Bearer $RL_GATE_TOKEN" -H "Content-Type: application/json" \\',
        f"  -d '{json.dumps(terms | {'expires': str(expires)})}'",
    )
    return [
        Step(f"{goal}, with a token that has the scope waive:", "\n".join(request)),
        Step(
            "Then have it judged. If you give its path in the place of the digest, its tensors are checked too:",
            judge_command(run, baseline, best.digest),
        ),
        *_what_is_left(saved),
    ]


def _what_is_left(saved: CheckpointList) -> list[Step]:
    """No waiver of these is written out, as nobody should paste one before reading the finding."""
    if not (others := other_blockers(saved)):
        return []
    words = (
        f"That verdict will still be blocked by {' and '.join(others)}, and will say what to do. If you accept a "
        "finding, waive its check in the same way, with your own reason and the status that it has there."
    )
    return [Step(words, "")]
