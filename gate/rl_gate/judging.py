"""`rl_gate.judge`: read what the flags name, assess it, and write the outputs."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from rl_gate import outputs
from rl_gate.assessment import assess, unsound_checks
from rl_gate.evidence import sources
from rl_gate.evidence.run import Baseline, Evidence, build_evidence
from rl_gate.evidence.workers import Workers
from rl_gate.policy import Policy, load_policy
from rl_gate.redaction import Secrets
from rl_gate.reports import render
from rl_gate.verdict import Verdict
from rl_gate_tape.errors import InputError

PathArgument = str | os.PathLike[str]
PathArguments = PathArgument | Iterable[PathArgument]

_QUEUE_FORMAT = "completed-groups"


def judge(
    paths: PathArguments = (),
    *,
    tape_events: PathArguments = (),
    completed_groups: PathArgument | None = None,
    adapter_before: PathArgument | None = None,
    adapter_after: PathArgument | None = None,
    checkpoint: PathArgument | None = None,
    baseline: PathArgument | None = None,
    policy: PathArgument | None = None,
    require: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    success_threshold: float | None = None,
    rounds: int | None = None,
    groups_per_round: int | None = None,
    group_size: int | None = None,
    format: str | None = None,
    step: int | None = None,
    flags_json: PathArgument | None = None,
    out: PathArgument | None = None,
    junit: PathArgument | None = None,
    markdown: PathArgument | None = None,
    html: PathArgument | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    _progress: Callable[[int, int], None] | None = None,
) -> Verdict:
    """Judge a run. The arguments are the flags of `rl-gate judge`.

    A broken run gives a verdict. Bad usage, which is exit code 2 on the command line, raises `InputError`.
    """
    paths, tape_events = _texts(paths), _texts(tape_events)
    named = (completed_groups, adapter_before, adapter_after, checkpoint, baseline, policy, flags_json)
    inputs = [*paths, *tape_events, *_texts(each for each in named if each is not None)]
    wanted = {"json": out, "junit": junit, "markdown": markdown, "html": html}
    targets = {kind: os.fspath(path) for kind, path in wanted.items() if path is not None}
    outputs.clear_all(targets.values(), inputs)
    secrets = Secrets(_text(flags_json))
    try:
        rules = load_policy(_text(policy)).with_flags(
            require=_texts(require),
            skip=_texts(skip),
            success_threshold=success_threshold,
            rounds=rounds,
            groups_per_round=groups_per_round,
            group_size=group_size,
        )
        _check_weight_flags(adapter_before, adapter_after, checkpoint)
        reader = Reader(rules, Workers(jobs, ray), _progress)
        evidence, queue = reader.run_and_queue(paths, format, tape_events, _text(completed_groups))
        _add_weights(evidence, _text(adapter_before), _text(adapter_after), _text(checkpoint))
        if baseline is not None:
            other = reader.evidence([os.fspath(baseline)])
            evidence.baseline = Baseline(other, [result.id for result in unsound_checks(other, rules)])
        verdict = secrets.redact_verdict(assess(evidence, rules, queue=queue, step=step))
        for kind, content in [(kind, render(verdict, kind)) for kind in targets]:
            outputs.write(targets[kind], content)
    except BaseException as error:
        with suppress(InputError):
            outputs.clear_all(targets.values(), inputs)
        if isinstance(error, OSError) and error.filename:
            raise InputError(secrets.redact(f"{error.filename}: {error.strerror}. Check the path.")) from None
        error.args = tuple(secrets.redact(each) if isinstance(each, str) else each for each in error.args)
        raise
    return verdict


@dataclass(frozen=True)
class Reader:
    policy: Policy
    workers: Workers
    progress: Callable[[int, int], None] | None = None

    def evidence(self, paths: Sequence[str], format_name: str | None = None, tapes: Sequence[str] = ()) -> Evidence:
        plan = sources.plan(paths, format_name, tapes=tapes)
        evidence = build_evidence(sources.read(plan, self.workers, self.progress), self.policy.success_threshold)
        evidence.notes += plan.notes
        return evidence

    def run_and_queue(
        self, paths: Sequence[str], format_name: str | None, tapes: Sequence[str], queue_path: str | None
    ) -> tuple[Evidence, Evidence | None]:
        """The run's evidence, and the completed groups if they stand beside it."""
        queue = None if queue_path is None else self.evidence([queue_path], _QUEUE_FORMAT)
        if not paths and not tapes:
            if queue is None:
                raise InputError("there is nothing to judge. Give a PATH, --tape-events or --completed-groups.")
            return queue, None
        run = self.evidence(paths, format_name, tapes)
        if queue is not None and not queue.everything.size:
            run.notes.append("The queue of completed groups is empty, so the samples come from the tape.")
        elif queue is not None and not run.everything.size:
            run.notes.append("The tape has no samples, so they come from the queue of completed groups.")
        return run, queue


def _check_weight_flags(before: object, after: object, checkpoint: object) -> None:
    if after is not None and before is None:
        raise InputError("--adapter-after needs --adapter-before to be compared with.")
    if before is not None and after is None and checkpoint is None:
        raise InputError("--adapter-before needs --adapter-after or --checkpoint to be compared with.")


def _add_weights(evidence: Evidence, before: str | None, after: str | None, checkpoint: str | None) -> None:
    if before is None and checkpoint is None:
        return
    from rl_gate.evidence.weight_files import read_checkpoint, read_weights

    evidence.before = None if before is None else read_weights(before)
    evidence.after = None if after is None else read_weights(after)
    if checkpoint is not None:
        records = (mark.event for island in evidence.islands.values() for mark in island.checkpoints)
        evidence.checkpoint = read_checkpoint(checkpoint, {name for record in records for name in record.files})


def _text(path: PathArgument | None) -> str | None:
    return None if path is None else os.fspath(path)


def _texts(given: PathArguments) -> list[str]:
    return [os.fspath(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)]
