"""Whether its benchmarks show an export to be the trained model: by a gain, or within the margin of its source.

Either way, some benchmark must tell it from a model that guesses.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rl_gate.checks.benchmark_evidence import Record, as_judged, comparisons_of, is_of_the_version, trusted_results
from rl_gate.checks.benchmark_scores import Watched, some_names, weigh
from rl_gate.checks.outcome import unplaced
from rl_gate.checks.settings import Terms
from rl_gate.evidence.benchmarks import Benchmarked, Results
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.exports import ExportEvidence, evidence_of, lineage
from rl_gate.evidence.weights import MIN_KEPT, too_little_left
from rl_gate.statistics.task_scores import is_nearer_to_the_other
from rl_gate.statistics.thresholds import EXPORT_MARGIN
from rl_gate.verdict import Finding
from rl_gate_tape.text import quote

_COMPARE = (
    "Give the base model's results as --benchmarks-before, on a benchmark that training improved. "
    "Or evaluate the export's source with `rl-gate evaluate`, and give that folder."
)


class Link(NamedTuple):
    """One export, on the way back to the checkpoint that the run saved."""

    record: Record
    evidence: ExportEvidence | None
    objections: Sequence[Finding] = ()  # why its benchmarks, if it has any, are no evidence
    steps: int = 1  # benchmarks speak for every conversion between the two models that they compare


def links(judged: Candidate, terms: Terms) -> Iterator[Link]:
    """From the judged export back."""
    record = judged.recorded_checkpoint
    line = lineage(record, judged.run.checkpoints) if record else []
    while line[1:]:
        link = Link(line[0], evidence_of(line[0].event))
        if link.evidence is None:
            link = _by_benchmarks(judged if line[0] is record else as_judged(judged, line[0]), line, terms)
        yield link
        line = line[link.steps :]


def export_evidence(judged: Candidate, terms: Terms) -> list[ExportEvidence] | None:
    """None if any conversion was not shown to be faithful."""
    found = [link.evidence for link in links(judged, terms)]
    return None if None in found else [each for each in found if each]


def _by_benchmarks(judged: Candidate, line: list[Record], terms: Terms) -> Link:
    if (results := trusted_results(judged)) is None:
        return Link(line[0], None)
    if (before := results.before) is None:
        return Link(line[0], None, [unplaced("its benchmarks were compared with nothing", _COMPARE)])
    source = next((at for at, it in enumerate(line) if at and before.is_for(it.event.files)), None)
    plain = weigh(results, terms)
    if plain.doubts:
        return Link(line[0], None, plain.findings[:1])

    def unless(objections: Sequence[Finding], evidence: ExportEvidence) -> Link:
        return Link(line[0], None, objections) if objections else Link(line[0], evidence, steps=source or len(line))

    held = [each for each in weigh(results, terms, EXPORT_MARGIN).watched if each.has_a_margin]
    unproven = [each.not_within_the_margin for each in held if each.may_be_past_its_margin]
    if source and not unproven:
        signs = [*_may_be_guessing(held), *_lost_training(judged, before, held, line[:source], terms)]
        return unless(signs, ExportEvidence.BENCHMARKS_WITHIN_MARGIN)
    if plain.clearest_gain() and (source or not is_of_the_version(judged, before)):
        # With no chance known, a gain has to do, unless a model that says nothing would gain too.
        has_risen = any(it.chance is None and it.scores.sign > 0 and it.has_gained() for it in plain.watched)
        return unless([] if has_risen else [*_may_be_guessing(plain.watched)], ExportEvidence.BENCHMARKS_GAIN)
    cause = "show no gain" if plain.passes else "do not pass"
    message = f"its benchmarks {cause}, and the earlier results have no receipt for its source"
    return Link(line[0], None, unproven if source else [unplaced(message, _COMPARE)])


def _may_be_guessing(watched: Sequence[Watched]) -> Iterator[Finding]:
    if not watched:
        yield unplaced("every benchmark may fall, so noise would pass too", "Give one of them a margin in the policy.")
    elif not any(each.is_no_guess for each in watched):
        it = max(watched, key=lambda it: it.scores.sign * (it.scores.total - it.guessed_score))
        yield unplaced(
            f"no benchmark tells it from noise: {it} is {it.scores.total:.3g}, and guessing "
            f"{'may score' if it.chance is None else 'scores'} {it.guessed_score:.3g}",
            "Add a benchmark that the trained model does well on. If guessing does worse than that, set chance in "
            f"[benchmarks.{quote(it.benchmark, 100)}], such as 0.25 for four choices.",
        )


def _lost_training(
    judged: Candidate, source: Results, held: Sequence[Watched], exports: Sequence[Record], terms: Terms
) -> Iterator[Finding]:
    """A margin can be wider than all that training gained. A server may have the results that show what that was."""

    def lost(cause: str) -> Finding:
        remedy = "Check that it was made from the trained model, and export it again with more bits."
        return unplaced(f"it is within the margin of its source, but {cause}", remedy)

    for kept in (each.event.export_kept for each in exports):
        if kept is not None and kept < MIN_KEPT:
            yield lost(too_little_left(kept))
    exported = {(each.benchmark, each.metric): each for each in held}
    others = {it.digest: it for _, it in comparisons_of(judged) if not is_of_the_version(judged, it)}
    for other in others.values():
        trained = weigh(Benchmarked(source, other), terms).watched
        pairs = [(exported[key], it) for it in trained if (key := (it.benchmark, it.metric)) in exported]
        if alike := [str(own) for own, it in pairs if is_nearer_to_the_other(own.scores, it.scores)]:
            yield lost(f"task by task it is more like the earlier model than like its source, on {some_names(alike)}")
