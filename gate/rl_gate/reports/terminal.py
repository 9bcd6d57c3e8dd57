"""What the commands print: a verdict, checkpoints, a run's progress, a comparison, samples and a verification."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.text import Text

from rl_gate.checks.findings import without_groups
from rl_gate.evidence import answers
from rl_gate.evidence.candidate import Candidate
from rl_gate.policy.waivers import today
from rl_gate.reports import advice, benchmarks
from rl_gate.reports.wording import (
    DOMAIN_COLUMNS,
    METHODS,
    by_remedy,
    change_in_words,
    checkpoint_rows,
    clip,
    domain_rows,
    export_evidence_in_words,
    headline,
    is_a_signal_let_go,
    needing_attention,
    run_name,
    summary_rows,
    tasks_in_brief,
    unlisted_domains,
)
from rl_gate.samples.excerpts import (
    SHOWN_CHARS,
    Excerpt,
    ShownGroup,
    ShownSample,
    facts,
    group_name,
    in_brief,
    lines_of,
    rewards_in_words,
)
from rl_gate.samples.turns import Call, Piece, Result, blocks_of, turns_of
from rl_gate.statistics.streaks import flat_streak
from rl_gate.verdict import (
    BenchmarkScore,
    CheckpointList,
    CheckResult,
    DomainSummary,
    Finding,
    StoredVerdict,
    TaskList,
    Verdict,
)
from rl_gate_tape.text import first_few, plural, printable, shorten, without_ci_commands

if TYPE_CHECKING:
    from rl_gate.judging.benchmarks import BenchmarkComparison
    from rl_gate.judging.comparison import Comparison
    from rl_gate.promotion.statement import SignedPass
    from rl_gate.promotion.verification import Verification

STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold magenta", "warn": "bold yellow"}

_FINDINGS_SHOWN, _REFUSALS_SHOWN, _DOMAINS_SHOWN = 4, 20, 12
_SCORES_SHOWN, _FLIPS_SHOWN = 20, 20
_INDENT = " " * 6
_BARS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 48


def console(*, stderr: bool = False) -> Console:
    """One that reads no markup out of text, and leaves wrapping to the terminal so that logs can be searched."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def to_bytes(renderable: RenderableType) -> bytes:
    """As standard output should get it: in colour at a terminal. rich itself would exit 1 on a closed pipe."""
    screen = console()
    with screen.capture() as captured:
        screen.print(renderable)
    return without_ci_commands(captured.get()).encode(screen.encoding, "backslashreplace")


def as_text(verdict: Verdict) -> Text:
    """The answer, then what failed, where and what to do, then the run's figures."""
    word = (verdict.verdict.upper(), STYLES[verdict.verdict])
    lines = [Text.assemble(word, "  ", (run_name(verdict), "bold"), f": {headline(verdict)}")]
    baseline = advice.baseline_named_in(verdict)
    for check in needing_attention(advice.for_its_reader(verdict, baseline)):
        lines += [Text(), *check_lines(check)]
    lines += _waiver_lines(verdict.saved, verdict.run if isinstance(verdict, StoredVerdict) else None, baseline)
    lines += [Text(), *_domain_lines(verdict.domains)] if verdict.domains else []
    lines += _benchmark_lines(verdict.benchmarks, _SCORES_SHOWN)
    rows = summary_rows(verdict, " (--json says why)")
    lines += [Text(), *(Text.assemble((f"{label:<12}", "dim"), printable(value)) for label, value in rows)]
    return Text("\n").join(lines)


def _waiver_lines(saved: CheckpointList, run: str | None = None, baseline: str | None = None) -> list[Text]:
    lines = []
    for step in advice.waiver_steps(saved, run, baseline):
        lines += [Text(), Text(step.words), *(Text(_INDENT + each, "cyan") for each in step.code.splitlines())]
    return lines


def _domain_lines(domains: Sequence[DomainSummary]) -> list[Text]:
    rows = domain_rows(domains, _DOMAINS_SHOWN)
    cells = [(row.name, Text(row.status, STYLES.get(row.domain.status, "dim")), *row[2:-1]) for row in rows]
    lines = _aligned(DOMAIN_COLUMNS, cells, numbers=range(2, 6))
    if len(rows) < len(domains):
        lines.append(Text(f"  {unlisted_domains(domains, rows)}", "dim"))
    return lines


def _benchmark_lines(scores: Sequence[BenchmarkScore], most: int | None) -> list[Text]:
    if not (rows := benchmarks.rows_of(scores, most)):
        return []
    cells = [(row.name, row.metric, Text(row.status, STYLES[row.status]), *row[3:]) for row in rows]
    more = [Text(f"  {said}", "dim")] if (said := benchmarks.unlisted(scores, rows)) else []
    return [Text(), *_aligned(benchmarks.COLUMNS, cells, benchmarks.NUMBERS), *more]


def benchmark_comparison(result: "BenchmarkComparison") -> Text:
    lines = [Text.assemble((result.verdict.upper(), STYLES[result.verdict]), "  ", result.summary)]
    lines += _finding_lines(result.findings)
    lines += _benchmark_lines(result.benchmarks, None)
    for flips in (each for each in result.flipped if each.worse or each.better):
        lines += [Text(), Text(f"  {flips.name} ({flips.metric})", "bold")]
        for word, tasks in (("worse", flips.worse), ("better", flips.better)):
            lines += [Text(f"    {len(tasks):,} {word}: {first_few(tasks, _FLIPS_SHOWN, str)}")] if tasks else []
    footer = (
        f"before: {result.labels[0]}; after: {result.labels[1]}; method: paired t over tasks, with one-sided bounds "
        "at 5% over all scores. --json lists every task."
    )
    return Text("\n").join([*lines, Text(), Text(footer, "dim")])


def task_table(listed: TaskList) -> Text:
    if not listed.tasks:
        return Text(
            "No task was scored both early and late, so none can be compared. Evaluate two versions on the same "
            "tasks, and give each sample a task_id."
        )
    has_domains = any(each.domain for each in listed.tasks)
    rows = [
        (
            *change_in_words(each.before, each.after, listed.scored_on),
            *[clip(each.domain or "", 60)] * has_domains,
            each.task_id,
        )
        for each in listed.tasks
    ]
    lines = _aligned(("before", "after", "change", *["domain"] * has_domains, "task"), rows, numbers=range(3))
    more = "; --limit lists more" if len(rows) < listed.total else ""
    split = " --split eval" if (listed.scored_on or "").startswith("eval") else ""
    footer = f"O{tasks_in_brief(listed)[1:]}{more}.\n`rl-gate samples PATH{split} --task T` shows one, early and late."
    return Text("\n").join([*lines, Text(), Text(footer, "dim")])


def _aligned(header: Sequence[str], rows: Sequence[Sequence[str | Text]], numbers: Collection[int]) -> list[Text]:
    """Indented, so that no name in it can pass for the first word of a verdict."""
    table = [[Text(name, "dim") for name in header], *([Text.assemble(cell) for cell in row] for row in rows)]
    for column, cells in enumerate(zip(*table, strict=True)):
        width = max(cell_len(cell.plain) for cell in cells)
        for cell in cells:
            (cell.pad_left if column in numbers else cell.pad_right)(width - cell_len(cell.plain))
    lines = [Text("  ").join([Text(), *cells]) for cells in table]
    for line in lines:
        line.rstrip()
    return lines


def check_lines(check: CheckResult) -> list[Text]:
    word = (check.status.upper(), STYLES[check.status])
    lines = [Text.assemble(word, "  ", (check.id, "bold"), "   ", printable(check.summary))]
    shown = check.findings[:_FINDINGS_SHOWN]
    for findings, remedy in by_remedy(check, shown):
        for finding in findings:
            place = ("at ", (printable(finding.place), "cyan")) if finding.place else ()
            gap = "  " if place and finding.message else ""
            lines.append(Text.assemble(_INDENT, *place, gap, printable(finding.message)))
        lines.append(Text(f"{_INDENT}-> {printable(remedy)}", "italic"))
    if check.findings_total > len(shown):
        lines.append(Text(f"{_INDENT}and {plural(check.findings_total - len(shown), 'more finding')}", "dim"))
    return lines


def checkpoint_table(saved: CheckpointList) -> Text:
    rows = checkpoint_rows(saved)
    places = [each.path or each.digest for each, _, _ in rows]
    width = max(len(place) for place in [*places, "place"])
    lines = [Text(f"{'version':>9}  {'verdict':<12}  {'score':>9}  place", "bold")]
    for (each, points, said), place in zip(rows, places, strict=True):
        verdict = (f"{each.verdict:<12}", STYLES[each.verdict])
        rest = f"  {points:>9}  {printable(place):<{width}}  {said}".rstrip()
        lines.append(Text.assemble(f"{each.policy_version:>9}  ", verdict, rest))
    footer = f"score: {saved.scored_on}. Verdicts are from the tape, and the best one's files if they are here."
    return Text("\n").join([*lines, Text(), Text(printable(footer), "dim"), *_waiver_lines(saved)])


def progress_lines(judged: Candidate, *, curve: bool) -> list[str]:
    """Where a run stands while it trains."""
    scored = judged.scored
    if not scored.size:
        return ["no scored sample yet"]
    window = scored.last_window
    planned = f" of {judged.run.header.rounds:,}" if judged.run.header.rounds else ""
    lines = [
        f"{len(judged.rounds) // len(judged.run.islands):,}{planned} rounds, {scored.size:,} samples",
        f"reward {scored.group_means[window.groups].mean():.4g} in {window.words}",
    ]
    if curve:
        in_order = scored.group_means[scored.in_time_order]
        means = np.array([piece.mean() for piece in np.array_split(in_order, min(_CURVE_WIDTH, len(in_order)))])
        heights = (means - means.min()) / (np.ptp(means) or 1) * (len(_BARS) - 1)
        lines[-1] += "  " + "".join(_BARS[round(height)] for height in heights)
    if without_groups(judged) is None:
        length, _ = flat_streak(judged)
        lines.append(f"{scored.group_varies[window.groups].mean():.0%} of those groups vary")
        if length >= len(window.groups):
            why = (
                "all succeed, so there is nothing left to learn"
                if scored.all_succeed(scored.in_time_order[-length:])
                else "are flat"
            )
            lines.append(f"warning: the last {length:,} groups {why}")
    return lines


def comparison_table(result: "Comparison") -> Text:
    def number(value: float | None, sign: str = "") -> str:
        return "none" if value is None else f"{value:{sign}.4g}"

    rows = [("side", "run", "score", "from")]
    for side in (result.a, result.b):
        rows += [
            (side.label, run.path, number(run.score), "cannot be compared" if run.problems else run.scored_on)
            for run in side.runs
        ]
        rows += [(side.label, "mean", number(side.mean), f"{len(side.runs)} seeds")] if len(side.runs) > 1 else []
    if gain := result.difference:
        bounds = (
            f"95% bounds {number(gain.low, '+')} to {number(gain.high, '+')}" if gain.low is not None else "no variance"
        )
        rows.append(("", f"{result.b.label} - {result.a.label}", number(gain.estimate, "+"), bounds))
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    table = [
        Text(f"| {side:<{widths[0]}}  {run:<{widths[1]}}  {points:>{widths[2]}}  {source}")
        for side, run, points, source in rows
    ]
    table[0].stylize("bold")
    lines = [Text.assemble((result.verdict.upper(), STYLES[result.verdict]), "  ", result.summary)]
    lines += [Text(f"      -> {result.remedy}", "italic")] if result.remedy else []
    lines += [Text(), *table, Text(), Text(f"objective: {result.objective}; method: {METHODS[result.method]}", "dim")]
    for run in (*result.a.runs, *result.b.runs):
        for check in run.problems:
            lines += [Text(), Text(f"in {run.path}:", "bold"), *check_lines(check)]
    return Text("\n").join(lines)


def samples_text(excerpt: Excerpt, *, full: bool, sought: str | None = None) -> Text:
    """Every line of a model's text is behind a bar."""
    limit = None if full else SHOWN_CHARS
    lines = []
    if (check := excerpt.check) and check.status == "not_checked":
        lines += [Text(f"{check.id} was not checked: {check.summary}"), Text()]
    elif check:
        lines += [*check_lines(check), Text()]
    for group in excerpt.groups:
        some = f"   {len(group.samples)} of {group.size} samples" if len(group.samples) < group.size else ""
        when = f"{group.when.upper()}  " if group.when else ""
        lines.append(
            Text.assemble((when, "bold magenta"), (group_name(group), "bold"), (_names(group), "cyan"), (some, "dim"))
        )
        lines += _given(group, limit, sought)
        for sample, reward in zip(group.samples, rewards_in_words(group), strict=True):
            outcome = {True: ("  success", "green"), False: ("  failure", "red"), None: ("", "")}[sample.success]
            about = (_names(sample), "cyan"), (f"  {', '.join(facts(sample))}".rstrip(), "dim")
            lines.append(Text.assemble(f"  #{sample.index}  ", (reward, "bold"), outcome, *about))
            lines += [*_given(sample, limit, sought), *_said("", sample.completion, limit, sought)]
        lines += [Text(f"  {group.unlisted:,} more; --full shows them.", "dim")] if group.unlisted else []
        lines.append(Text())
    footer = in_brief(excerpt) + ("; --limit shows more." if excerpt.next is not None else ".")
    if not excerpt.has_text:
        footer += " The run holds no prompts or completions: record it with text=True."
    return Text("\n").join([*lines, Text(footer, "dim")])


def _names(holder: ShownGroup | ShownSample) -> str:
    names = {"domain": holder.domain, "task": holder.task_id}
    return "".join(f"   {kind} {shorten(name, 200)}" for kind, name in names.items() if name is not None)


def _given(holder: ShownGroup | ShownSample, limit: int | None, sought: str | None) -> list[Text]:
    reference = None if holder.reference is None else answers.as_text(holder.reference)
    return [*_said("prompt", holder.prompt, limit, sought), *_said("reference", reference, limit, None)]


def _said(label: str, value: Any, limit: int | None, sought: str | None) -> list[Text]:
    """Who speaks stands before the bar, where no text can."""
    if value is None:
        return []
    turns = turns_of(value) if isinstance(value, list) else []
    pieces = [each for turn in turns for piece in turn.pieces for each in _labelled(turn.speaker, piece)]
    pieces = pieces or [(label, each) for each in blocks_of("" if isinstance(value, list) else value)]
    return [line for who, words in pieces for line in _quoted(shorten(who, 9), words, limit, sought)]


def _labelled(speaker: str, piece: Piece) -> list[tuple[str, str]]:
    if isinstance(piece, Call):
        arguments = ", ".join(f"{name}={value}" if name else value for name, value in piece.arguments)
        return [("calls", f"{piece.name}({arguments})"), *(_labelled(speaker, each)[0] for each in piece.results)]
    if isinstance(piece, Result):
        return [("error" if piece.is_error else "result", piece.text)]
    return [("reasoning" if piece.kind == "reasoning" else speaker, piece.text)]


def _quoted(label: str, words: str, limit: int | None, sought: str | None) -> list[Text]:
    lines = lines_of(words, limit, sought)
    if not words.strip():
        return [Text(f"  {label:<9}   (blank)", "dim")]
    return [Text.assemble((f"  {'' if number else label:<9} | ", "dim"), line) for number, line in enumerate(lines)]


def verification_text(result: "Verification", path: str) -> Text:
    """The answer, what is wrong, then what the attestation says and does not say."""
    if result.verified:
        said = f": {plural(len(result.files), 'file')} of a signed pass, unchanged"
        lines = [Text.assemble(("VERIFIED", STYLES["pass"]), "  ", (clip(path), "bold"), said)]
    else:
        lines = [Text.assemble(("NOT VERIFIED", STYLES["fail"]), "  ", (clip(path), "bold")), Text()]
    lines += _finding_lines(result.findings)
    if result.signed:
        lines += [Text()] if result.verified else [Text(), Text("The attestation itself says:")]
        lines += [
            Text.assemble((f"{label:<12}", "dim"), clip(value, 800))
            for label, value in _attested(result, result.signed)
        ]
    return Text("\n").join(lines)


def _finding_lines(findings: Sequence[Finding]) -> list[Text]:
    lines = []
    for remedy, alike in groupby(findings[:_REFUSALS_SHOWN], lambda finding: finding.remedy):
        lines += [Text(_INDENT + clip(f"at {each.place}  " * bool(each.place) + each.message)) for each in alike]
        lines.append(Text(f"{_INDENT}-> {clip(remedy)}", "italic"))
    if (more := len(findings) - _REFUSALS_SHOWN) > 0:
        lines.append(Text(f"{_INDENT}and {more:,} more", "dim"))
    return lines


def _attested(result: "Verification", signed: "SignedPass") -> Iterator[tuple[str, str]]:
    yield "run", f"{signed.run or 'with no name'}, version {signed.policy_version}"
    deeds = ["passed the checks of an evaluation"] if signed.eval_only else [_main_deed(signed), *signed.claims]
    yield "shown", "that it " + " and ".join(deeds)
    yield "profile", signed.profile
    yield "judged", f"{signed.judged_at} by rl-gate {signed.judge_version}, on {signed.completeness} evidence"
    yield "checkpoint", signed.checkpoint_digest
    if signed.export_of:
        yield "export of", signed.export_of
        yield from (("compared", export_evidence_in_words(each)) for each in signed.export_evidence or ())
    for row in map(benchmarks.row_of, signed.benchmarks):
        yield "benchmark", f"{row.name} ({row.metric}): {row.in_a_line}"
    roles = {"benchmarks": "results", "benchmarks-before": "old results"}
    yield from ((roles[each.role], each.digest or "") for each in signed.evidence if each.role in roles)
    yield "verdict", signed.verdict_digest
    yield "key", result.key_id
    yield from (("policy", each) for each in result.own_settings)
    for waiver in signed.waivers:
        lapsed = " (expired)" if waiver.expires < today().isoformat() else ""
        yield "waived", f"{waiver.check}, by {waiver.by} until {waiver.expires}{lapsed}: {waiver.reason}"
    waived = {waiver.check for waiver in signed.waivers}
    yield from (
        ("warning", f"{each.id}: {each.warning}") for each in signed.checks if each.warning and each.id not in waived
    )
    if unchecked := [check.id for check in signed.checks if check.status == "not_checked"]:
        yield "not checked", ", ".join(unchecked)
    yield from (("not shown", each) for each in signed.not_established)
    yield "not shown", "that the tape is truthful, or that the verdict still stands: a signature cannot be taken back"
    if result.unsigned:
        yield "not signed", first_few(result.unsigned, 8)
    yield from (("note", note) for note in result.notes)


def _main_deed(signed: "SignedPass") -> str:
    """What was waived or turned down may be the very proof that it trained."""
    if signed.waivers:
        return "passed with waivers"
    is_unproven = any(map(is_a_signal_let_go, signed.checks))
    return "passed the checks that were left on" if is_unproven else "trained"
