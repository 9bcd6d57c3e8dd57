"""The commands that judge a run: `judge`, `checkpoints` and `watch`."""

import time
from functools import partial
from os.path import exists
from typing import TYPE_CHECKING, Annotated

import typer

from rl_gate.cli.options import (
    AcceptMetrics,
    AsJson,
    AuditFile,
    BenchmarksBefore,
    BenchmarksFolder,
    Columns,
    FormatName,
    Metrics,
    Objective,
    PolicyFile,
    ProfileName,
    Require,
    RunName,
    Skip,
    SuccessThreshold,
    finish,
    option,
    print_bytes,
    print_model,
    print_styled,
)
from rl_gate.reports import output_files
from rl_gate_tape.errors import InputError
from rl_gate_tape.progress import is_watched
from rl_gate_tape.text import first_few, printable, shorten, tell, without_ci_commands

if TYPE_CHECKING:
    from rl_gate.evidence.candidate import Candidate
    from rl_gate.evidence.run import Evidence
    from rl_gate.evidence.weights import Offered
    from rl_gate.verdict import CheckResult, ListedCheckpoint
    from rl_gate_tape.events import Checkpoint

_SECONDS_BETWEEN_LOG_LINES = 30


def judge(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH", help="Files, folders, globs, URLs or -. The format is detected."),
    ] = None,
    tape_events: Annotated[
        list[str] | None, option("PATH", "A tape or job log. Repeat it for islands or parts.")
    ] = None,
    completed_groups: Annotated[str | None, option("PATH", "A .pt or JSON file of completed groups.")] = None,
    adapter_before: Annotated[str | None, option("P", "The weights before training: a file or folder.")] = None,
    adapter_after: Annotated[str | None, option("P", "The weights after training.")] = None,
    checkpoint: Annotated[str | None, option("P", "The files to promote: a checkpoint or its export.")] = None,
    baseline: Annotated[str | None, option("PATH", "A run whose last eval this one must beat.")] = None,
    audit: AuditFile = None,
    benchmarks: BenchmarksFolder = None,
    benchmarks_before: BenchmarksBefore = None,
    policy: PolicyFile = None,
    profile: ProfileName = None,
    objective: Objective = None,
    require: Require = None,
    skip: Skip = None,
    success_threshold: SuccessThreshold = None,
    rounds: Annotated[int | None, option("N", "Fail a run with fewer training rounds.")] = None,
    groups_per_round: Annotated[int | None, option("N", "Fail a round with fewer groups.")] = None,
    group_size: Annotated[int | None, option("N", "Fail a group with fewer samples.")] = None,
    format_name: FormatName = None,
    metric: Metrics = None,
    column: Columns = None,
    accept_metrics: AcceptMetrics = False,
    run: RunName = None,
    step: Annotated[int | None, option("N", "A step number to copy into the verdict. No check uses it.")] = None,
    flags_json: Annotated[str | None, option("FILE", "A JSON object whose values are secrets to redact.")] = None,
    as_json: AsJson = False,
    out: Annotated[str | None, option("FILE", "Write the verdict as JSON.")] = None,
    junit: Annotated[str | None, option("FILE", "Write JUnit XML, a test case per check.")] = None,
    markdown: Annotated[str | None, option("FILE", "Write a short Markdown summary.")] = None,
    html: Annotated[str | None, option("FILE", "Write a self-contained report with charts.")] = None,
    html_samples: Annotated[
        bool, typer.Option("--html-samples", help="Show the findings' examples, with their text, in that report.")
    ] = False,
    sign: Annotated[str | None, option("KEY", "Sign a pass with this private key. Needs --checkpoint.")] = None,
    attestation: Annotated[str | None, option("FILE", "Write the signed pass here, for `rl-gate verify`.")] = None,
    jobs: Annotated[int | None, option("N", "Processes to scan with. Automatic on large inputs.")] = None,
    ray: Annotated[str | None, option("ADDRESS", "Scan on this Ray cluster.")] = None,
) -> None:
    """Judge a run from its tape, the files that its engine wrote, a table of samples or a log of averages."""
    from rl_gate import api

    verdict = api.judge(
        paths or (),
        tape_events=tape_events or (),
        completed_groups=completed_groups,
        adapter_before=adapter_before,
        adapter_after=adapter_after,
        checkpoint=checkpoint,
        baseline=baseline,
        audit=audit,
        benchmarks=benchmarks,
        benchmarks_before=benchmarks_before,
        policy=policy,
        profile=profile,
        objective=objective,
        require=require or (),
        skip=skip or (),
        success_threshold=success_threshold,
        rounds=rounds,
        groups_per_round=groups_per_round,
        group_size=group_size,
        format=format_name,
        metric=metric or (),
        column=column or (),
        accept_metrics=accept_metrics,
        run=run,
        step=step,
        flags_json=flags_json,
        out=out,
        junit=junit,
        markdown=markdown,
        html=html,
        html_samples=html_samples,
        sign=sign,
        attestation=attestation,
        jobs=jobs,
        ray=ray,
    )
    if sign is not None and not verdict.passed:
        tell("nothing was signed, as only a pass is.")
    finish(verdict, as_json=as_json)


def checkpoints(
    paths: Annotated[list[str], typer.Argument(metavar="PATH", help="The run's tape, or its parts.")],
    best: Annotated[bool, typer.Option("--best", help="Print only the path of the best one that passes.")] = False,
    policy: PolicyFile = None,
    profile: ProfileName = None,
    objective: Objective = None,
    require: Require = None,
    skip: Skip = None,
    success_threshold: SuccessThreshold = None,
    as_json: AsJson = False,
) -> None:
    """List a run's recorded checkpoints, each with its score and verdict. Exits 0 if one can be promoted, else 1."""
    from rl_gate.checks.declaration import Role
    from rl_gate.checks.objective import not_recorded, objective_of
    from rl_gate.evidence.candidate import Candidate
    from rl_gate.ingest.workers import Workers
    from rl_gate.judging.advice import checkpoints_of
    from rl_gate.judging.inputs import Reader
    from rl_gate.judging.single_checks import run_role
    from rl_gate.policy.policy import load_policy
    from rl_gate.reports import terminal

    if best and as_json:
        raise InputError("--best and --json each choose what is printed. Give one.")
    rules = load_policy(policy).with_flags(
        profile=profile,
        objective=objective,
        require=require or (),
        skip=skip or (),
        success_threshold=success_threshold,
    )
    judged = Candidate(Reader(rules, Workers()).evidence(paths))
    readable = run_role(Role.LINES, judged, rules)
    has_samples = not readable.blocks and judged.scored.size > 0
    if rules.objective and has_samples and (missing := not_recorded(objective_of(rules, judged), judged)):
        raise InputError(f"{missing.summary}. {missing.findings[0].remedy}")
    # A tape is also read far from its checkpoints. The list then says what the tape shows.
    are_here = any(exists(record.event.path or "") for record in judged.run.checkpoints)  # noqa: PTH110
    ranked = checkpoints_of(judged, rules, on_disk=partial(_files_of, judged.run) if are_here else None)
    if as_json:
        print_model(ranked)
    elif not ranked.checkpoints and readable.blocks:
        tell(f"no checkpoint was found, but {readable.summary}. `rl-gate judge` shows where.")
    elif not ranked.checkpoints:
        tell("the run records no checkpoint. Call Recorder.checkpoint(path) after each save, or use an adapter.")
    elif best:
        _print_path(ranked.best_checkpoint, judged.run)
    else:
        print_styled(terminal.checkpoint_table(ranked))
    raise typer.Exit(int(ranked.best is None))


def _files_of(run: "Evidence", record: "Checkpoint") -> "Offered | None":
    from rl_gate.weights.reading import for_the_run, read_checkpoint

    path = record.path or ""
    # Path's own test raises on a name that is too long.
    offered = read_checkpoint(path, record.files) if exists(path) else None  # noqa: PTH110
    if differences := offered.differences(record) if offered else ["it is gone"]:
        tell(f"version {record.policy_version} is not at {shorten(path, 200)} any more: {differences[0]}.")
        return None
    return offered and for_the_run(offered, run)


def _print_path(best: "ListedCheckpoint | None", run: "Evidence") -> None:
    from rl_gate_tape.weights.checkpoints import checkpoint_digest

    if best is None:
        tell("no checkpoint passes and still has its files. Without --best, the list says what blocks each.")
        return
    which = f"the best checkpoint is version {best.policy_version}, with the digest {best.digest}"
    if best.path is None:
        files = next(it.event.files for it in run.checkpoints if checkpoint_digest(it.event.files) == best.digest)
        raise InputError(
            f"{which}, but the tape has no path for it. Its files are {first_few(sorted(files), 3)}. "
            "Find them by that version, and give a folder that holds just those."
        )
    if not exists(best.path):  # noqa: PTH110
        raise InputError(
            f"{which}, but it cannot be checked: there is no {shorten(best.path, 200)} here. "
            "Run this in the folder that the trainer ran in, or use --json for what the tape says."
        )
    print_bytes(without_ci_commands(best.path).encode() + b"\n")


def watch(
    tape: Annotated[str, typer.Argument(metavar="TAPE", help="A tape or job log. It need not exist yet.")],
    idle_timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Exit 3 once the tape has not grown for this long.")
    ] = None,
    policy: PolicyFile = None,
    profile: ProfileName = None,
    objective: Objective = None,
    require: Require = None,
    skip: Skip = None,
    success_threshold: SuccessThreshold = None,
    as_json: AsJson = False,
    out: Annotated[str | None, option("FILE", "Write the verdict as JSON.")] = None,
) -> None:
    """Follow a growing tape. Exits 1 as soon as the run is beyond saving, and with its verdict when it ends."""
    from rich.live import Live
    from rich.text import Text

    from rl_gate.judging import live_run
    from rl_gate.policy.policy import load_policy
    from rl_gate.reports import terminal
    from rl_gate.verdict import EXIT_CODES

    if tape == "-" or "://" in tape:
        raise InputError("watch follows a file on this machine. Use `rl-gate judge` for a pipe or a URL.")
    output_files.check([] if out is None else [(out, output_files.VERDICT)], filter(None, [tape, policy]))
    rules = load_policy(policy).with_flags(
        profile=profile,
        objective=objective,
        require=require or (),
        skip=skip or (),
        success_threshold=success_threshold,
    )
    screen, title, next_log_line = terminal.console(stderr=True), f"watching {printable(tape)}", 0.0
    redraws = is_watched()
    warned_before: set[str] = set()

    def show(judged: "Candidate", results: list["CheckResult"]) -> None:
        nonlocal next_log_line
        warned = [check for check in results if check.status == "warn"]
        warnings = [f"warning: {check.id}: {each.message}" for check in warned for each in check.findings[:2]]
        if not redraws and (news := {check.id for check in warned} - warned_before):
            warned_before.update(news)
            next_log_line = 0.0
        if redraws:
            live.update(Text("\n".join([title, *terminal.progress_lines(judged, curve=True), *warnings])), refresh=True)
        elif time.monotonic() >= next_log_line:
            next_log_line = time.monotonic() + _SECONDS_BETWEEN_LOG_LINES
            tell("; ".join([title, *terminal.progress_lines(judged, curve=False), *warnings]))

    with Live(
        Text(f"{title}: nothing yet"), console=screen, auto_refresh=False, transient=True, redirect_stderr=False
    ) as live:
        live.refresh()
        result = live_run.watch(tape, rules, idle_timeout, show)
    if result is None:
        tell(f"inconclusive: {tape} has not grown for {idle_timeout:g} s, and the run has not ended. Check the job.")
        raise typer.Exit(EXIT_CODES["inconclusive"])
    verdict, has_ended = result
    if not has_ended:
        tell("the run is beyond saving: more training cannot make it pass. Stop the job.")
    if out is not None:
        output_files.write(out, output_files.VERDICT, verdict.to_json())
    finish(verdict, as_json=as_json)
