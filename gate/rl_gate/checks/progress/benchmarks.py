"""Whether the judged files hold up on their benchmarks."""

from collections.abc import Callable, Sequence
from typing import Annotated

from pydantic import Field

from rl_gate.checks.benchmark_evidence import current_results, is_of, records_of, repeats_another_model
from rl_gate.checks.benchmark_falls import Fall, falls_of
from rl_gate.checks.benchmark_scores import RUN_ERRORS_AGAIN, Watched, some_names, weigh
from rl_gate.checks.declaration import Need, Remembered, Role, check
from rl_gate.checks.outcome import Kind, Outcome, Outcomes, each, holds, no_data, not_applicable, one, unplaced
from rl_gate.checks.settings import Settings
from rl_gate.evidence.benchmarks import Benchmarked, Results
from rl_gate.evidence.candidate import Candidate
from rl_gate.verdict import Finding
from rl_gate_tape.text import plural, shorten
from rl_gate_tape.weights.checkpoints import checkpoint_digest

_ID = "benchmarks"
_EVALUATE = (
    "Run the harness through `rl-gate evaluate` on this checkpoint, and give its --out as --benchmarks. "
    "For several harnesses, give it one script that runs them all."
)
_FELL = (
    "`rl-gate compare` on the two folders lists the tasks. Promote another checkpoint or export, or train again. "
    "If the loss is intended, set may_fall in the policy's [benchmarks.NAME], with a margin for how far."
)
_STALE = (
    "That model may have answered in place of this one. Stop any older server, check that your script loads "
    "{checkpoint}, and evaluate again. If the two really score alike, add tasks that tell them apart."
)
_UNTIL_WON = (
    "It counts until results of these files rule out that much of a fall on that score, or the check is waived. "
    "Push them with --benchmarks, and as --benchmarks-before the same results or those of a model that scores no worse."
)


class BenchmarksSettings(Settings):
    margin: Annotated[float, Field(gt=0, le=1)] | None = Field(
        default=None,
        description="Each benchmark must be shown to be within this of --benchmarks-before. 0.02 is 2 points.",
        examples=[0.02],
    )


def _lost_or_won(judged: Candidate, settings: BenchmarksSettings) -> Outcomes:
    remembered = {Fall.from_topic(topic): topic for topic in judged.failures_of(_ID)}
    falls = falls_of(judged, settings.terms, remembered)
    for fall in falls.standing & falls.shown.keys():
        yield Outcome(Kind.VIOLATION, falls.shown[fall].change_in_words, topic=fall.topic)
    for fall in remembered.keys() - falls.standing:
        kind = Kind.NOT_APPLICABLE if fall in falls.open else Kind.HOLDS
        yield Outcome(kind, "later results make good a fall", topic=remembered[fall])


@check(
    _ID,
    order=255,
    level="required",
    needs=Need.CHECKPOINT,
    settings=BenchmarksSettings,
    remembered=Remembered(_lost_or_won, _UNTIL_WON),
    role=Role.BENCHMARKS,
    question="Do these very files hold up on their benchmarks?",
    risk="Training cost the model a skill that the run never measured, or the scores are another model's.",
    rule="With `--benchmarks`, it fails if the receipt is for other files or the results were changed. It also fails "
    "if a score is clearly past its `min` or `max`, or clearly worse than `--benchmarks-before` by a point or more. A "
    "point is 0.01 of a score from 0 to 1, and otherwise 1% of the earlier score.\n"
    "It is inconclusive if:\n"
    "- there is no receipt, or the earlier results are of the same files;\n"
    "- a served model scores exactly as another model did on hundreds of tasks, as a stale server would;\n"
    "- a harness run was limited, cut short or answered from a cache, has no per-task results, or scored under half "
    "of its tasks;\n"
    "- the two sides differ in benchmarks, scores, scales, tasks, prompts or settings, or have under 4 tasks;\n"
    "- the results lack what the policy names, or a score such as BLEU cannot be worked out from its tasks;\n"
    "- a limit in the policy is a share where the score is a percentage, or the reverse;\n"
    "- a score is not shown to be within its `margin`.",
    remedy="Run the harness through `rl-gate evaluate`. After a fall, promote another checkpoint, or set `may_fall` "
    "in `[benchmarks.NAME]`.",
)
def benchmarks(judged: Candidate, settings: BenchmarksSettings) -> Outcomes:
    if (results := current_results(judged)) is None:
        yield _without_results(judged, settings)
        return
    yield from (refusals := list(_untied(judged, results)))
    # With no receipt they are judged all the same, so that a waiver of that doubt hides no fall.
    if any(refusal.kind is Kind.VIOLATION for refusal in refusals):
        return
    weighed = weigh(results, settings.terms)
    watched = weighed.watched
    fallen = [it for it in watched if it.has_lost]
    yield from _named(Kind.VIOLATION, "{} got worse", fallen, _fell)
    yield from _named(
        Kind.VIOLATION, "{} missed the policy's limit", [it for it in watched if it.past_its_limit], _past
    )
    summary = f"version {judged.version} lost an earlier comparison on {{}}"
    earlier = _earlier_falls(judged, settings, but=set(map(str, fallen)))
    yield from _named(Kind.VIOLATION, summary, earlier, lambda it: unplaced(it.change_in_words, _UNTIL_WON))
    doubtful = some_names([*dict.fromkeys(doubt.benchmark for doubt in weighed.doubts)])
    yield from each(Kind.UNDECIDED, f"{doubtful} cannot be judged", weighed.findings, lambda it: it)
    unproven = [it for it in watched if it.may_be_past_its_margin and not it.has_lost]
    yield from _named(
        Kind.UNDECIDED, "{} may be worse by more than the margin", unproven, lambda it: it.not_within_the_margin
    )
    excused = [it for it in watched if it.has_fallen and it.rules.may_fall]
    remedy = "Nothing to do, if that is intended."
    yield from _named(
        Kind.WARNING, "{} got worse, which the policy allows", excused, lambda it: unplaced(it.change_in_words, remedy)
    )
    if not weighed.doubts:
        yield holds(_what_is_shown(watched)) if watched else no_data("the results hold no score to judge", _EVALUATE)


def _earlier_falls(judged: Candidate, settings: BenchmarksSettings, but: set[str]) -> list[Watched]:
    """The newest that stands on each score."""
    if len(judged.benchmarks) < 2:
        return []
    falls = falls_of(judged, settings.terms)
    return [
        *{str(it): it for fall, it in falls.shown.items() if fall in falls.standing and str(it) not in but}.values()
    ]


def _without_results(judged: Candidate, settings: BenchmarksSettings) -> Outcome:
    # `watch` and `checkpoints` come before any evaluation, and promote nothing.
    is_up_for_promotion = judged.record is None and (judged.checkpoint is not None or judged.name is not None)
    if (named := sorted(settings.terms.benchmarks)) and is_up_for_promotion:
        return no_data(f"the policy names {some_names(named)}, and no --benchmarks were given", _EVALUATE)
    return not_applicable("no --benchmarks were given", _EVALUATE)


def _untied(judged: Candidate, results: Benchmarked) -> Outcomes:
    def refusal(kind: Kind, message: str, remedy: str, side: Results = results.after) -> Outcome:
        return one(kind, message, unplaced(message, remedy, side.path or None))

    for side, name in zip(results.sides, ("the results", "the earlier results"), strict=False):
        if side.were_changed:
            remedy = "Run `rl-gate evaluate` again into an empty folder, and add or edit no result there."
            yield refusal(Kind.VIOLATION, f"{name} were changed after their receipt was written", remedy, side)
    if results.is_against_itself:
        remedy = "Give another model's results as --benchmarks-before, such as the one that training began with."
        yield refusal(Kind.UNDECIDED, "the earlier results are of the same files, so no fall could show", remedy)
    if repeats_another_model(judged, results):
        yield refusal(Kind.UNDECIDED, "every task has the same score as in another model's results", _STALE)
    if (receipt := results.after.receipt) is None:
        yield refusal(Kind.UNDECIDED, "the results have no receipt, so nothing ties them to these files", _EVALUATE)
    elif not is_of(judged, results.after):
        whose = f"{checkpoint_digest(receipt.files)}, which the run does not record"
        for record in records_of(judged, results.after)[-1:]:
            path = record.event.path or checkpoint_digest(record.event.files)
            whose = f"{shorten(path, 120)}, of version {record.event.policy_version}"
        finding = unplaced(f"it is for {whose}", _EVALUATE, results.after.path or None)
        yield one(Kind.VIOLATION, "the receipt is for other files", finding)


def _named(kind: Kind, summary: str, scores: Sequence[Watched], describe: Callable[[Watched], Finding]) -> Outcomes:
    names = some_names([*dict.fromkeys(it.benchmark for it in scores)])
    return each(kind, summary.format(names), scores, describe)


def _fell(watched: Watched) -> Finding:
    return unplaced(
        watched.change_in_words, f"{RUN_ERRORS_AGAIN} If it still falls: " * bool(watched.scores.errors) + _FELL
    )


def _past(watched: Watched) -> Finding:
    score, side = watched.past_its_limit, "under its min" if watched.scores.sign > 0 else "over its max"
    assert score is not None
    return unplaced(
        f"{watched} is {score.value:.4g} (bounds {score.low:.4g} to {score.high:.4g}) on "
        f"{plural(score.units, 'task')}, {side} of {watched.limit:g}{watched.errors_in_words}",
        "Promote a better checkpoint, or change the limit in the policy's [benchmarks.NAME].",
    )


def _what_is_shown(watched: Sequence[Watched]) -> str:
    count = plural(len({it.benchmark for it in watched}), "benchmark")
    if not watched[0].is_compared:
        limits = "; none is clearly past its limit" if any(it.limit is not None for it in watched) else ""
        return f"the results of {count} are for these files{limits}; with no --benchmarks-before, no fall could show"
    vaguest = max(watched, key=lambda it: it.possible_fall / (it.scores.point or 1))
    if (fall := vaguest.possible_fall) <= 0:
        return f"in {count}, any fall is ruled out"
    needed, tasks = vaguest.scores.tasks_to_rule_out(fall / 2, possible_now=fall), vaguest.scores.tasks
    if needed is None:
        outlook = f"most of that was measured, and about {4 * tasks:,} tasks would halve the rest"
    else:
        outlook = f"about {needed:,} tasks would halve that"
    return (
        f"in {count}, no score clearly fell by a point; {vaguest} could be {fall:.3g} worse, "
        f"which its {plural(tasks, 'task')} cannot rule out; {outlook}"
    )
