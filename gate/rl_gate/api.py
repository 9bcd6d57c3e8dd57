"""`rl_gate.judge`, and the reading of a run that it shares with the other commands."""

import os
from collections.abc import Iterable, Sequence
from functools import partial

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
from rl_gate.judging.assessment import assess, finer_series
from rl_gate.judging.redaction import Secrets
from rl_gate.judging.run_checks import unsound_checks
from rl_gate.judging.single_checks import run_role
from rl_gate.policy.policy import Policy, load_policy
from rl_gate.reports import output_files, render
from rl_gate.verdict import Verdict
from rl_gate_tape.errors import InputError
from rl_gate_tape.progress import showing_reads
from rl_gate_tape.text import tell

PathArgument = str | os.PathLike[str]
PathArguments = PathArgument | Iterable[PathArgument]

_QUEUE_FORMAT = "completed-groups"
_OUTPUTS = {
    "json": output_files.VERDICT,
    "junit": output_files.JUNIT,
    "markdown": output_files.MARKDOWN,
    "html": output_files.HTML,
    "attestation": output_files.ATTESTATION,
}


def judge(
    paths: PathArguments = (),
    *,
    tape_events: PathArguments = (),
    completed_groups: PathArgument | None = None,
    adapter_before: PathArgument | None = None,
    adapter_after: PathArgument | None = None,
    checkpoint: PathArgument | None = None,
    baseline: PathArgument | None = None,
    audit: PathArgument | None = None,
    benchmarks: PathArgument | None = None,
    benchmarks_before: PathArgument | None = None,
    policy: PathArgument | None = None,
    profile: str | None = None,
    objective: str | None = None,
    require: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    success_threshold: float | None = None,
    rounds: int | None = None,
    groups_per_round: int | None = None,
    group_size: int | None = None,
    format: str | None = None,
    metric: str | Iterable[str] = (),
    column: str | Iterable[str] = (),
    accept_metrics: bool = False,
    run: str | None = None,
    step: int | None = None,
    flags_json: PathArgument | None = None,
    out: PathArgument | None = None,
    junit: PathArgument | None = None,
    markdown: PathArgument | None = None,
    html: PathArgument | None = None,
    html_samples: bool = False,
    sign: PathArgument | None = None,
    attestation: PathArgument | None = None,
    jobs: int | None = None,
    ray: str | None = None,
) -> Verdict:
    """Judge a run. The arguments are the flags of `rl-gate judge`.

    A broken run gives a verdict. Bad usage, which is exit code 2 on the command line, raises `InputError`.
    So does a pass that `sign` cannot vouch for, which leaves no output.
    """
    wanted = {"json": out, "junit": junit, "markdown": markdown, "html": html, "attestation": attestation}
    targets = {kind: os.fspath(path) for kind, path in wanted.items() if path is not None}
    files = [(path, _OUTPUTS[kind]) for kind, path in targets.items()]
    output_files.clear(files)
    paths, tape_events = _texts(paths), _texts(tape_events)
    named = (completed_groups, adapter_before, adapter_after, checkpoint, baseline, audit, policy, flags_json, sign)
    inputs = _texts(each for each in (*named, benchmarks, benchmarks_before) if each is not None)
    output_files.check(files, [*paths, *tape_events, *inputs])
    secrets = Secrets(_text(flags_json))
    try:
        rules = load_policy(_text(policy)).with_flags(
            profile=profile,
            objective=objective,
            require=_texts(require),
            skip=_texts(skip),
            success_threshold=success_threshold,
            rounds=rounds,
            groups_per_round=groups_per_round,
            group_size=group_size,
            metric=_texts(metric),
            column=_texts(column),
            accept_metrics=accept_metrics or None,
        )
        _check_weight_flags(adapter_before, adapter_after, checkpoint)
        if html_samples and html is None:
            raise InputError("--html-samples adds to the HTML report. Give --html FILE too.")
        key = None
        if sign is not None or attestation is not None:
            from rl_gate.promotion.attestation import signed_pass, signing_key

            key = signing_key(_text(sign), _text(checkpoint), _text(attestation))
        if benchmarks is not None and checkpoint is None:
            raise InputError("--benchmarks are held to a model's files. Give them with --checkpoint.")
        audits, results = audits_in(audit), benchmarks_in(benchmarks, benchmarks_before)
        reader = Reader(rules, Workers(jobs, ray))
        evidence, loose = reader.run_and_queue(paths, format, tape_events, _text(completed_groups), run)
        judged = Candidate(
            evidence,
            before=_weights(adapter_before),
            after=_weights(adapter_after),
            checkpoint=_offered(checkpoint, evidence, to_compare=adapter_before is not None),
            baseline=None if baseline is None else reader.baseline(os.fspath(baseline)),
            loose_samples=loose,
            audits=audits,
            benchmarks=results,
        )
        with showing_reads("checking the answers"):  # A compressed tape is unpacked again for them.
            verdict = assess(judged, rules, step=step, secrets=secrets)
        options = {"html": _examples(verdict, judged, secrets) if html_samples else {}}
        options["html"]["finer"] = partial(finer_series, verdict, judged, rules, secrets)
        contents = {kind: render(verdict, kind, **options.get(kind, {})) for kind in targets if kind != "attestation"}
        # Before anything is written, so that a pass that cannot be signed leaves nothing that looks like success.
        if key is not None and verdict.passed:
            contents["attestation"] = signed_pass(verdict, judged, key)
        for kind, content in contents.items():
            output_files.write(targets[kind], _OUTPUTS[kind], content)
    except BaseException as error:
        output_files.clear(files)
        if isinstance(error, OSError) and error.filename:
            raise InputError(secrets.redact(f"{error.filename}: {error.strerror}. Check the path.")) from None
        error.args = tuple(secrets.redact(each) if isinstance(each, str) else each for each in error.args)
        raise
    return verdict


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
    judged = Candidate(run, _offered(checkpoint, run), audits=audits)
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


def audits_in(path: PathArgument | None) -> list[Audit]:
    return [] if path is None else [read_audit(os.fspath(path))]


def benchmarks_in(path: PathArgument | None, before: PathArgument | None) -> list[Benchmarked]:
    if path is None and before is not None:
        raise InputError("--benchmarks-before needs --benchmarks to be compared with.")
    if path is None:
        return []
    from rl_gate.ingest.benchmarks.reading import read_results

    return [Benchmarked(read_results(os.fspath(path)), None if before is None else read_results(os.fspath(before)))]


def _examples(verdict: Verdict, judged: Candidate, secrets: Secrets) -> dict[str, object]:
    from rl_gate.samples.search import examples_for

    run = judged.run if judged.run.everything.size or not judged.loose_samples else judged.loose_samples.run
    return {"examples": examples_for(verdict, run.examples or run, secrets)}


def _check_weight_flags(before: object, after: object, checkpoint: object) -> None:
    if after is not None and before is None:
        raise InputError("--adapter-after needs --adapter-before to be compared with.")
    if before is not None and after is None and checkpoint is None:
        raise InputError("--adapter-before needs --adapter-after or --checkpoint to be compared with.")


def _weights(path: PathArgument | None) -> Weights | None:
    if path is None:
        return None
    from rl_gate.weights.reading import read_weights

    return read_weights(os.fspath(path))


def _offered(path: PathArgument | None, run: Evidence, *, to_compare: bool = False) -> Offered | None:
    if path is None:
        return None
    from rl_gate.weights.reading import offered

    return offered(os.fspath(path), run, to_compare=to_compare)


def _text(path: PathArgument | None) -> str | None:
    return None if path is None else os.fspath(path)


def _texts(given: PathArguments) -> list[str]:
    return [os.fspath(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)]
