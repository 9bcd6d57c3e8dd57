"""Read what a command is given: a run, and the checkpoint, baseline, audit or benchmark results beside it."""

from collections.abc import Sequence

from msgspec import Struct

from rl_gate.checks.declaration import Role
from rl_gate.evidence.audit import Audit
from rl_gate.evidence.benchmarks import Benchmarked
from rl_gate.evidence.candidate import Baseline, Candidate
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.weights import Offered, Weights
from rl_gate.ingest import sources
from rl_gate.ingest.audits import read_audit
from rl_gate.ingest.building import build_evidence
from rl_gate.ingest.logs import LogChoices
from rl_gate.ingest.workers import Workers
from rl_gate.judging.run_checks import unsound_checks
from rl_gate.judging.single_checks import run_role
from rl_gate.policy.policy import Policy
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import tell

_QUEUE_FORMAT = "completed-groups"


class Reader(Struct, frozen=True):
    policy: Policy
    workers: Workers

    def evidence(
        self, paths: Sequence[str], format_name: str | None = None, tapes: Sequence[str] = (), run: str | None = None
    ) -> Evidence:
        log, columns = log_choices(self.policy, run), self.policy.columns
        plan = sources.plan(paths, format_name, tapes=tapes, log=log, columns=columns)
        scanned = sources.read(plan, self.workers)
        return build_evidence(scanned, self.policy.success_threshold, plan.notes)

    def baseline(self, path: str) -> Baseline:
        other = Candidate(self.evidence([path]), is_secondary=True)
        return Baseline(other, [result.id for result in unsound_checks(other, self.policy)])

    def run_and_queue(
        self,
        paths: Sequence[str],
        format_name: str | None,
        tapes: Sequence[str],
        queue_path: str | None,
        name: str | None = None,
    ) -> tuple[Evidence, Candidate | None]:
        """The run's evidence, and the completed groups if they stand beside it."""
        queue = None if queue_path is None else self.evidence([queue_path], _QUEUE_FORMAT)
        if not paths and not tapes:
            if queue is None:
                raise InputError("there is nothing to judge. Give a PATH, --tape-events or --completed-groups.")
            return queue, None
        run = self.evidence(paths, format_name, tapes, name)
        return run, None if queue is None else Candidate(queue, is_secondary=bool(run.everything.size))


def read_candidate(
    paths: list[str],
    format_name: str | None,
    rules: Policy,
    checkpoint: str | None,
    audit: str | None = None,
    *,
    with_examples: bool = False,
) -> Candidate:
    """For the commands that look at samples. They go on where the judge would block, and say so."""
    audits, run = audits_in(audit), Reader(rules, Workers()).evidence(paths, format_name)
    judged = Candidate(run, checkpoint_in(checkpoint, run), audits=audits)
    _say_if_damaged(judged, rules)
    if not (run.everything.size or (with_examples and run.examples)):
        cause = "is a log of step averages, with no samples" if run.averages else "holds no sample"
        remedy = "Give a tape, an engine's dumps, or the files of a table of samples."
        remedy = "To read the samples that came with it, give --format table." if run.examples else remedy
        raise InputError(f"{run.sources[0].path} {cause}. {remedy}")
    if checkpoint is not None and judged.recorded_checkpoint is None:
        raise InputError(
            f"the run does not record the checkpoint {checkpoint}. `rl-gate checkpoints` lists those it does."
        )
    return judged


def read_to_show(
    paths: list[str],
    format_name: str | None,
    rules: Policy,
    checkpoint: str | None,
    audit: str | None,
    *,
    needs_run: bool,
) -> Candidate:
    """A log has the answers that its trainer logged beside it. A table can be looked at even if it cannot be judged."""
    try:
        judged = read_candidate(paths, format_name, rules, checkpoint, audit, with_examples=True)
    except InputError as refusal:
        if needs_run or format_name or rules.columns or (planned := sources.plan_to_show(paths)) is None:
            raise
        tell(f"the rows are shown as they are, and cannot be judged so: {str(refusal).splitlines()[0]}")
        judged = Candidate(build_evidence(sources.read(planned, Workers())))
        _say_if_damaged(judged, rules)
    if judged.run.examples:
        tell("these are only the completions that the trainer logged. They may be evals, or have no total reward.")
    return judged


def _say_if_damaged(judged: Candidate, rules: Policy) -> None:
    if (result := run_role(Role.LINES, judged, rules)).blocks:
        tell(f"not all could be read: {result.findings[0].place}: {result.findings[0].message}.")


def log_choices(policy: Policy, run: str | None) -> LogChoices:
    return LogChoices({str(name): key for name, key in policy.metrics.items()}, list(policy.guards), run)


def audits_in(path: str | None) -> list[Audit]:
    return [] if path is None else [read_audit(path)]


def benchmarks_in(path: str | None, before: str | None) -> list[Benchmarked]:
    if path is None and before is not None:
        raise InputError("--benchmarks-before needs --benchmarks to be compared with.")
    if path is None:
        return []
    from rl_gate.ingest.benchmarks.reading import read_results

    return [Benchmarked(read_results(path), None if before is None else read_results(before))]


def weights_in(path: str | None) -> Weights | None:
    if path is None:
        return None
    from rl_gate.weights.reading import read_weights

    return read_weights(path)


def checkpoint_in(path: str | None, run: Evidence, *, to_compare: bool = False) -> Offered | None:
    if path is None:
        return None
    from rl_gate.weights.reading import offered

    return offered(path, run, to_compare=to_compare)
