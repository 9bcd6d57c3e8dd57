"""`rl_gate.judge`: the library's one function, which `rl-gate judge` calls too."""

import os
from collections.abc import Iterable
from functools import partial

from rl_gate.evidence.candidate import Candidate
from rl_gate.ingest.workers import Workers
from rl_gate.judging.assessment import assess, finer_series
from rl_gate.judging.inputs import Reader, audits_in, benchmarks_in, checkpoint_in, weights_in
from rl_gate.judging.redaction import Secrets
from rl_gate.policy.policy import load_policy
from rl_gate.reports import output_files, render
from rl_gate.verdict import Verdict
from rl_gate_tape.errors import InputError
from rl_gate_tape.progress import showing_reads

PathArgument = str | os.PathLike[str]
PathArguments = PathArgument | Iterable[PathArgument]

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
        audits, results = audits_in(_text(audit)), benchmarks_in(_text(benchmarks), _text(benchmarks_before))
        reader = Reader(rules, Workers(jobs, ray))
        evidence, loose = reader.run_and_queue(paths, format, tape_events, _text(completed_groups), run)
        judged = Candidate(
            evidence,
            before=weights_in(_text(adapter_before)),
            after=weights_in(_text(adapter_after)),
            checkpoint=checkpoint_in(_text(checkpoint), evidence, to_compare=adapter_before is not None),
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


def _examples(verdict: Verdict, judged: Candidate, secrets: Secrets) -> dict[str, object]:
    from rl_gate.samples.search import examples_for

    run = judged.run if judged.run.everything.size or not judged.loose_samples else judged.loose_samples.run
    return {"examples": examples_for(verdict, run.examples or run, secrets)}


def _check_weight_flags(before: object, after: object, checkpoint: object) -> None:
    if after is not None and before is None:
        raise InputError("--adapter-after needs --adapter-before to be compared with.")
    if before is not None and after is None and checkpoint is None:
        raise InputError("--adapter-before needs --adapter-after or --checkpoint to be compared with.")


def _text(path: PathArgument | None) -> str | None:
    return None if path is None else os.fspath(path)


def _texts(given: PathArguments) -> list[str]:
    return [os.fspath(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)]
