"""Which benchmark results are the judged files' own, and whether they show a gain."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from rl_gate.checks.benchmark_scores import Watched, weigh
from rl_gate.checks.settings import Terms
from rl_gate.evidence.benchmarks import Benchmarked, Results
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.exports import evidence_along, is_export
from rl_gate.evidence.marks import Mark
from rl_gate.evidence.weights import Offered
from rl_gate.statistics.thresholds import ALPHA, MIN_UNITS, TOO_MANY_ALIKE
from rl_gate_tape.events import Checkpoint
from rl_gate_tape.weights.checkpoints import checkpoint_digest

Record = Mark[Checkpoint]


def current_results(judged: Candidate) -> Benchmarked | None:
    """The newest that are not another checkpoint's. If all are, one stands in, to be refused and not overlooked."""
    newest_first = judged.benchmarks[::-1]
    own = [each for each in newest_first if is_of(judged, each.after) or not records_of(judged, each.after)]
    if judged.checkpoint is None and own and is_of(judged, own[0].after):
        # A version is judged by what the run saved, where that was evaluated too.
        own = [it for it in own if not all(map(is_export, records_of(judged, it.after)))] or own
    return next(iter(own or newest_first), None)


def trusted_results(judged: Candidate) -> Benchmarked | None:
    results = current_results(judged)
    is_tied = results and is_of(judged, results.after) and not results.were_changed
    return results if results and is_tied and not repeats_another_model(judged, results) else None


def is_of(judged: Candidate, results: Results) -> bool:
    """Whether the receipt is for the judged files. Where a server is asked about none, for any of the version."""
    if (receipt := results.receipt) is None:
        return False
    if (offered := judged.checkpoint) is None:
        return is_of_the_version(judged, results)
    files = offered.files or (judged.recorded_checkpoint.event.files if judged.recorded_checkpoint else {})
    return checkpoint_digest(receipt.files) == offered.digest or receipt.is_for(files)


def repeats_another_model(judged: Candidate, results: Benchmarked) -> bool:
    """As a server does that still has that model loaded. Of two pushes that are alike, the later one is in doubt."""
    pushed = takewhile(lambda each: each is not results, judged.benchmarks)
    others = [*results.sides[1:], *(side for each in pushed for side in each.sides if records_of(judged, side))]
    # A conversion of this version is meant to score as it does, so that takes many more tasks.
    others = [
        it
        for it in others
        if results.after.tasks_scored_as(it, served=True)
        >= (TOO_MANY_ALIKE if is_of_the_version(judged, it) else MIN_UNITS)
    ]
    alike = [it for it in others if not results.after.has_the_files_of(it)]
    return not all(_is_shown_to_be_the_version(judged, side) for it in alike for side in (results.after, it))


def _is_shown_to_be_the_version(judged: Candidate, results: Results) -> bool:
    """By its tensors. Such copies of one model may well score alike."""
    shown = (evidence_along(record, judged.run.checkpoints) for record in records_of(judged, results))
    return is_of_the_version(judged, results) and None not in shown


def comparisons_of(judged: Candidate) -> Iterator[tuple[Benchmarked, Results]]:
    """All of this version, oldest first, each with its earlier results. Only a server has more than one."""
    for each in judged.benchmarks:
        is_sound = is_of_the_version(judged, each.after) and not (each.were_changed or each.is_against_itself)
        if each.before and is_sound and not repeats_another_model(judged, each):
            yield each, each.before


def is_against_another_model(judged: Candidate) -> bool:
    """A gain over this very version, such as an export's over its source, says nothing of training."""
    results = trusted_results(judged)
    return results is not None and results.before is not None and not is_of_the_version(judged, results.before)


def benchmark_gain(judged: Candidate, terms: Terms, alpha: float = ALPHA, least: float = 0) -> Watched | None:
    if (results := trusted_results(judged)) is None or not is_against_another_model(judged):
        return None
    return weigh(results, terms).clearest_gain(alpha, least)


def records_of(judged: Candidate, results: Results) -> list[Record]:
    return [mark for mark in judged.run.checkpoints if results.is_for(mark.event.files)]


def is_of_the_version(judged: Candidate, results: Results) -> bool:
    return any(as_judged(judged, mark).version == judged.version for mark in records_of(judged, results))


def as_judged(judged: Candidate, record: Record) -> Candidate:
    return replace(judged, checkpoint=Offered(checkpoint_digest(record.event.files)), record=record)
