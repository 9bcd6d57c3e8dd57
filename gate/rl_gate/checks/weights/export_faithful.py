"""An export passes only on evidence of its own: what `export-of` put on the tape, or its benchmarks."""

from typing import Literal

from rl_gate.checks.benchmark_exports import links
from rl_gate.checks.declaration import Need, Role, check
from rl_gate.checks.outcome import Kind, Outcomes, each, holds, not_applicable, one
from rl_gate.checks.settings import Settings
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.exports import IN_WORDS, is_export
from rl_gate.evidence.marks import Mark
from rl_gate_tape.events import Checkpoint
from rl_gate_tape.text import shorten

_MEND_OR_BENCHMARK = (
    "If that is a mistake, mend it and run `rl-gate export-of` again. Otherwise run its benchmarks with "
    "`rl-gate evaluate`, and give --benchmarks, with the base model's or its source's as --benchmarks-before."
)
_COMPARE = "Run `rl-gate export-of` again, which compares it now. For a LoRA merge, add --base."


class ExportFaithfulSettings(Settings):
    # Only a waiver lets an export through, as that names a run, a reason and who gave it.
    level: Literal["required"] | None = None


@check(
    "export-faithful",
    order=191,
    level="required",
    needs=Need.ATTEMPTS | Need.CHECKPOINT,
    settings=ExportFaithfulSettings,
    role=Role.EXPORT,
    question="Is the export the model that was trained?",
    risk="Merging, converting or quantising lost the training, or changed the tokenizer.",
    rule="When `--checkpoint` is an export, it is inconclusive unless one of these holds:\n"
    "- `export-of` showed that its tensors are its source's, or the base model's with the adapter merged in, and that "
    "its configuration, tokenizer and chat template agree;\n"
    "- its own benchmarks pass and show a gain;\n"
    "- they pass and are shown to be within `margin` of its source's, with no sign that it is another model.\n"
    "Its benchmarks count only if one tells it from a model that guesses. An export of an export needs evidence for "
    "each step. The check can be waived, but not skipped or lowered.",
    remedy="Fix the export and run `rl-gate export-of` again, or benchmark it with `rl-gate evaluate`.",
)
def export_faithful(judged: Candidate, settings: ExportFaithfulSettings) -> Outcomes:
    record = judged.recorded_checkpoint
    if record is None or not is_export(record):
        yield not_applicable("no export was given", "Give an export as --checkpoint, or do not require this check.")
        return
    line = list(links(judged, settings.terms))
    yield holds(", and that source is an export too: ".join(IN_WORDS[it.evidence] for it in line if it.evidence))
    for mark, evidence, objections, _ in line:
        yield from each(Kind.UNDECIDED, "benchmarks do not show the export to be faithful", objections, lambda it: it)
        if not evidence:
            name = "the export" if mark is record else f"its source {shorten(mark.event.path or '', 120)}".rstrip()
            yield from _not_shown(judged, mark, name)


def _not_shown(judged: Candidate, mark: Mark[Checkpoint], name: str) -> Outcomes:
    if doubts := mark.event.export_doubts:
        yield from each(
            Kind.UNDECIDED,
            f"{name} is not shown to be faithful: {shorten(doubts[0], 200)}",
            doubts,
            lambda doubt: judged.finding(shorten(doubt, 400), _MEND_OR_BENCHMARK, mark.position, samples=[]),
        )
    else:
        message = f"{name} was recorded without being compared, as release 0.2 did"
        yield one(Kind.UNDECIDED, message, judged.finding(message, _COMPARE, mark.position, samples=[]))
