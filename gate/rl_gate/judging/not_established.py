"""What a pass does not show. Every report lists it, so that nobody reads more into a pass than was checked."""

from collections.abc import Iterator, Sequence

from rl_gate.checks.benchmark_evidence import is_against_another_model, trusted_results
from rl_gate.checks.catalog import CHECKS
from rl_gate.checks.declaration import Role
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.exports import ExportEvidence, evidence_of, lineage
from rl_gate.evidence.weights import holds_version
from rl_gate.verdict import (
    CheckResult,
    decide,
)


def not_established(
    judged: Candidate, sampled: Candidate, checks: Sequence[CheckResult], faithful_by: Sequence[ExportEvidence] | None
) -> list[str]:
    """`sampled` holds the samples, which may lie beside `judged`."""
    if decide(checks) != "pass":
        return []
    return [
        *_of_an_export(judged, faithful_by),
        *_of_benchmarks(judged),
        *_of_the_checkpoint(judged),
        *_of_the_training(sampled, checks),
    ]


def _of_an_export(judged: Candidate, shown: Sequence[ExportEvidence] | None) -> Iterator[str]:
    record = judged.recorded_checkpoint
    if shown and record and evidence_of(record.event) and record.event.export_kept is None:
        yield "how much of the training rounding left in the export: `rl-gate export-of --base` measures that"
    if shown is None:
        yield "that the export is the model that was trained: it was let through by a waiver"
        return
    if ExportEvidence.MERGED_ON_GIVEN_BASE in shown:
        yield "that the adapter was merged into the model that it was trained on: the tape has no hash of that model"
    if {ExportEvidence.BENCHMARKS_GAIN, ExportEvidence.BENCHMARKS_WITHIN_MARGIN} & set(shown):
        yield "that the export does as well as its source on what its benchmarks do not test"
    if ExportEvidence.BENCHMARKS_WITHIN_MARGIN in shown:
        yield "that the export kept what training gained: that may be less than the margin that it is held to"


def _of_the_checkpoint(judged: Candidate) -> Iterator[str]:
    """A hash of the trainer's own cannot be compared with files, so a pass on it must say so."""
    if record := judged.recorded_checkpoint:
        saved = lineage(record, judged.run.checkpoints)[-1].event
        if not holds_version(judged.run.islands[saved.island_id], saved, saved.policy_version, judged.checkpoint):
            yield (
                f"that the checkpoint holds the weights of version {saved.policy_version}: the tape has no hashes of "
                "that version's tensors, which publish(weights=) records"
            )


def _of_benchmarks(judged: Candidate) -> Iterator[str]:
    if (results := trusted_results(judged)) and results.before is None:
        yield "that no benchmark fell: no --benchmarks-before were given"
    elif results and not is_against_another_model(judged):
        yield "that no benchmark fell in training: --benchmarks-before are of the same version"


def _of_the_training(judged: Candidate, checks: Sequence[CheckResult]) -> Iterator[str]:
    if judged.run.eval_only:
        yield "that any training took place: the source holds only evals"
    else:
        if not (judged.was_observed or trusted_results(judged)):
            yield f"what version {judged.version} itself can do: nothing was sampled from it or evaluated on it"
        if not any(check.claim for check in checks):
            yield "that the model is better than before"
    if judged.run.averages:
        weights = "" if judged.before and judged.after else ", or that the weights changed"
        yield f"that no sample was lost{weights}: the log has only averages"
    elif judged.run.table:
        yield "that no sample was left out: a table declares no counts, and may be a selection"
    if result_of_the_audit(checks).status == "pass":
        yield "that nothing was gamed: an audit shows only how often two graders disagree"
    else:
        cause = "the audit did not pass" if judged.audit else "no audit was given"
        yield f"that the rewarded answers are right: {cause}"


def result_of_the_audit(checks: Sequence[CheckResult]) -> CheckResult:
    return next(check for check in checks if CHECKS[check.id].role is Role.AUDIT)
