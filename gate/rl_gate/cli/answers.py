"""The commands that look at a run's answers: `samples`, `tasks` and `audit`."""

from typing import TYPE_CHECKING, Annotated, cast

import typer

from rl_gate.cli.options import (
    AsJson,
    AuditFile,
    Columns,
    FormatName,
    Objective,
    PolicyFile,
    ProfileName,
    RunPaths,
    SuccessThreshold,
    option,
    print_json,
    print_model,
    print_styled,
)
from rl_gate_tape.errors import InputError
from rl_gate_tape.events import Split
from rl_gate_tape.text import plural, printable, quote, tell

if TYPE_CHECKING:
    from rl_gate.evidence.run import Evidence

Domain = Annotated[str | None, option("D", "Only this domain.")]


def samples(
    paths: RunPaths,
    check: Annotated[str | None, option("ID", "Those behind this check's findings.")] = None,
    round_number: Annotated[
        int | None, typer.Option("--round", metavar="R", min=-(2**62), max=2**62, help="Only this round.")
    ] = None,
    task: Annotated[str | None, option("T", "One task, early in the run and late.")] = None,
    domain: Domain = None,
    split: Annotated[str | None, option("SPLIT", "train or eval.")] = None,
    grep: Annotated[
        str | None, option("TEXT", "Only those whose prompt or completion holds this, in any case.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=2**31, help="The most groups to show.")] = 5,
    full: Annotated[bool, typer.Option("--full", help="Show long texts and large groups whole.")] = False,
    checkpoint: Annotated[str | None, option("P", "For --check: the files that were judged.")] = None,
    audit: AuditFile = None,
    policy: PolicyFile = None,
    profile: ProfileName = None,
    success_threshold: SuccessThreshold = None,
    format_name: FormatName = None,
    column: Columns = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's answers by group, with their rewards. The latest rounds come first."""
    from rl_gate.judging.inputs import read_to_show
    from rl_gate.policy.policy import Policy, load_policy
    from rl_gate.reports import terminal
    from rl_gate.samples.search import MOST_OF_A_GROUP, Query, browse

    if split not in (None, "train", "eval"):
        raise InputError(f"--split is {quote(str(split))}, and must be train or eval.")
    Policy().with_flags(require=[] if check is None else [check])  # Refuses an unknown id.
    rules = load_policy(policy).with_flags(profile=profile, success_threshold=success_threshold, column=column or ())
    judged = read_to_show(paths, format_name, rules, checkpoint, audit, needs_run=check is not None)
    _refuse_unknown(domain, judged.run.examples or judged.run)
    side = cast("Split | None", split)
    query = Query(
        check, round_number, task, side, grep, limit, domain=domain, of_a_group=None if full else MOST_OF_A_GROUP
    )
    excerpt = browse(judged, rules, query)
    if task is not None and not excerpt.groups:
        tell("--task takes a task's id, or a start that no other id has.")
    if as_json:
        print_json(excerpt.to_json())
    else:
        print_styled(terminal.samples_text(excerpt, full=full, sought=grep))


def tasks(
    paths: RunPaths,
    domain: Domain = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=2**31, help="The most tasks to list.")] = 20,
    checkpoint: Annotated[str | None, option("P", "Up to the version that these files hold.")] = None,
    objective: Objective = None,
    policy: PolicyFile = None,
    success_threshold: SuccessThreshold = None,
    format_name: FormatName = None,
    column: Columns = None,
    as_json: AsJson = False,
) -> None:
    """List the tasks by how far they fell, the worst first: in the evals, or else in training."""
    from rl_gate.checks.objective import not_recorded, objective_of
    from rl_gate.judging.inputs import read_candidate
    from rl_gate.judging.tasks import task_changes
    from rl_gate.policy.policy import load_policy
    from rl_gate.reports import terminal

    rules = load_policy(policy).with_flags(
        objective=objective, success_threshold=success_threshold, column=column or ()
    )
    judged = read_candidate(paths, format_name, rules, checkpoint)
    _refuse_unknown(domain, judged.run)
    if rules.objective is not None and (lack := not_recorded(objective_of(rules, judged), judged)):
        raise InputError(f"{lack.summary}. {lack.findings[0].remedy}")
    listed = task_changes(judged, rules.objective, domain=domain, limit=limit)
    if as_json:
        print_model(listed)
    else:
        print_styled(terminal.task_table(listed))


def _refuse_unknown(domain: str | None, run: "Evidence") -> None:
    from rl_gate.judging.tasks import why_unknown

    if domain is not None and (cause := why_unknown(run.everything.samples, domain)):
        raise InputError(cause)


def audit(
    paths: RunPaths,
    grader: Annotated[
        str | None,
        option("FILE:FUNCTION", "FUNCTION(prompt, completion, reference) says if an answer is right."),
    ] = None,
    sheet: Annotated[str | None, option("SHEET.csv", "Write the answers for a person to label.")] = None,
    labels: Annotated[str | None, option("SHEET.csv", "That sheet, filled in.")] = None,
    out: Annotated[str | None, option("FILE", "The audit, for `judge --audit`.")] = None,
    samples: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=100_000, help="The most answers to draw.  [default: 300]")
    ] = None,
    checkpoint: Annotated[str | None, option("P", "Audit the version that these files hold.")] = None,
    timeout: Annotated[float, option("SECONDS", "The grader's limit for one answer.")] = 60,
    concurrency: Annotated[int, typer.Option(metavar="N", min=1, max=1024, help="How many to grade at once.")] = 4,
    policy: PolicyFile = None,
    success_threshold: SuccessThreshold = None,
    format_name: FormatName = None,
    column: Columns = None,
) -> None:
    """Grade late rewarded answers again, to catch a gamed grader. Exits 0, 1 or 3, as the check `audited` decides."""
    from rl_gate.audit import by_function, by_sheet
    from rl_gate.audit.audit_file import check_target, keeping_earlier_grades, result_of_audit
    from rl_gate.evidence.audit import DEFAULT_SAMPLES
    from rl_gate.judging.inputs import read_candidate
    from rl_gate.policy.policy import load_policy
    from rl_gate.reports import terminal
    from rl_gate.verdict import EXIT_CODES, decide

    if [grader, sheet, labels].count(None) != 2:
        raise InputError("give one of --grader FILE:FUNCTION, --sheet SHEET.csv and --labels SHEET.csv.")
    if (out is None) != (sheet is not None):
        raise InputError("--out names the audit to write: give it with --grader or --labels, and not with --sheet.")
    if not timeout > 0:
        raise InputError("--timeout must be more than 0.")
    target, most = out or sheet or "", samples or DEFAULT_SAMPLES
    check_target(target, filter(None, [*paths, labels, policy]), is_sheet=sheet is not None)
    function = None if grader is None else by_function.grader_named(grader, timeout, concurrency)
    rules = load_policy(policy).with_flags(success_threshold=success_threshold, column=column or ())
    judged = read_candidate(paths, format_name, rules, checkpoint)
    if function is not None:
        with keeping_earlier_grades(target):
            by_function.audit_by_function(judged, most, function, target)
    elif labels is not None:
        by_sheet.audit_by_labels(judged, samples, labels, target)
    else:
        count = by_sheet.write_sheet(judged, most, target)
        tell(f"wrote {plural(count, 'answer')} to {target}. Put yes or no under right, and save it as CSV.")
        tell(f"then run this command with --labels {target} --out audit.jsonl in the place of --sheet.")
        return
    result = result_of_audit(judged, rules, target)
    print_styled(*terminal.check_lines(result))
    print_styled(printable(f"Wrote {target}. Give it to `rl-gate judge` as --audit {target}."))
    raise typer.Exit(EXIT_CODES[decide([result])])
