"""What the evidence checks can say of a log."""

import math
from collections.abc import Collection
from functools import partial

from rl_gate.checks.findings import round_finding
from rl_gate.checks.objective import in_words
from rl_gate.checks.outcome import Kind, Outcome, Outcomes, each, holds, not_applicable, one
from rl_gate.evidence.averages import EVAL, OTHER_SCORES, eval_of, other_scores
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import MIN_WINDOW_ROUNDS, name_rounds
from rl_gate.evidence.rounds import RoundRecord
from rl_gate.evidence.table import PART
from rl_gate.verdict import Finding
from rl_gate_tape.events import MAX_REWARD, LogDescription
from rl_gate_tape.text import describe, plural, quote, shorten

_ROUNDS_WITHOUT_A_SCORE = 20
_FIND_IT = "Find the reward function that gave no number at this step, and fix it."
_CHANCE_OF_NO_TASKS = 1e-3
# Two points always lie on a line.
FEWEST_STEPS = 3


def _steps(judged: Candidate) -> list[int]:
    return [each.number for each in judged.rounds if "reward" in each.readings]


def only_averages(judged: Candidate, *, accepted: bool) -> Outcome:
    summary = f"the log has only the averages of {plural(len(_steps(judged)), 'step')}"
    if accepted and len(_steps(judged)) < FEWEST_STEPS:
        remedy = "Give the whole log. If this is all of it, train for longer or log more often."
        return one(Kind.UNDECIDED, summary, judged.finding(f"a log needs {FEWEST_STEPS} steps or more", remedy, 0))
    if accepted:
        return not_applicable(f"{summary}, which the policy accepts", "Record the run with an adapter.")
    remedy = (
        "To judge the run on its averages, give --accept-metrics, or set accept_metrics = true in the policy. "
        "For a full record, train with an adapter."
    )
    return one(Kind.UNDECIDED, summary, judged.finding("averages cannot show that no sample was lost", remedy, 0))


def means_numeric(judged: Candidate) -> Outcomes:
    rewards = [(each, each.readings["reward"]) for each in judged.rounds if "reward" in each.readings]
    broken = [pair for pair in rewards if not abs(pair[1].value) <= MAX_REWARD]
    yield from each(
        Kind.VIOLATION,
        f"the mean reward is not a finite number in {len(broken):,} of {len(rewards):,} rounds",
        broken,
        lambda it: round_finding(judged, it[0], f"has a mean reward of {describe(it[1].value)}", _FIND_IT),
    )
    yield from lost_evals(judged)
    yield holds("every mean reward is a finite number")


def lost_evals(judged: Candidate) -> Outcomes:
    for name in map(eval_of, ["reward", *other_scores(judged.slice.series)]):
        evals = [it for it in judged.rounds if name in it.readings]
        lost = [it for it in evals if not math.isfinite(it.readings[name].value)]
        yield from each(
            Kind.VIOLATION if lost and lost[-1] is evals[-1] else Kind.WARNING,
            f"{plural(len(lost), 'eval is', 'evals are')} not a finite number",
            lost,
            partial(_lost_eval, judged, name),
        )


def _lost_eval(judged: Candidate, name: str, record: RoundRecord) -> Finding:
    if name != EVAL:
        return round_finding(judged, record, f"has no {in_words(name.partition(':')[2])}", f"{_FIND_IT} {OTHER_SCORES}")
    domains = (record.tally and record.tally.event.domains) or {}
    lost = [name for name, own in domains.items() if not math.isfinite(float(own.get("eval", 0)))]
    which = f" for {', '.join(quote(name, 80) for name in lost[:5])}" if lost else ""
    remedy = f"{_FIND_IT} Or name the set to judge, with --metric eval=KEY, or leave evals out: --metric eval=."
    finding = round_finding(judged, record, f"has an eval with no score{which}", remedy)
    return finding.model_copy(update={"domain": next(iter(lost), None)})


def parts_without_scores(judged: Candidate, optional: Collection[str]) -> Outcomes:
    """TRL logs NaN for a function that applies to no prompt of a batch, so a rare part can lack a score by chance."""
    remedy = (
        "Fix its grader. If it does not apply to the late tasks, add it to optional_parts in [checks.scorer-health]."
    )
    names = {name for record in judged.rounds for name in record.readings if name.startswith(PART)}
    for name in sorted(names - {PART + part for part in optional}):
        rounds = [record for record in judged.rounds if name in record.readings]
        scored = [at for at, record in enumerate(rounds, 1) if math.isfinite(record.readings[name].value)]
        lost = rounds[max(scored, default=0) :]
        if len(lost) < MIN_WINDOW_ROUNDS:
            continue
        is_dead = not scored or (1 - len(scored) / (scored[-1] + 1)) ** len(lost) < _CHANCE_OF_NO_TASKS
        if is_dead or len(lost) >= _ROUNDS_WITHOUT_A_SCORE:
            message = f"{in_words(name)} has no score in the last {len(lost):,} rounds"
            finding = judged.finding(message, remedy, lost[0].position, (lost[0].number, lost[-1].number))
            yield one(Kind.VIOLATION if is_dead else Kind.WARNING, message, finding)
    yield not_applicable("it needs samples, and the log has averages", "Record the run with an adapter.")


def steps_complete(judged: Candidate, log: LogDescription, fewest: int | None, *, allow_gaps: bool) -> Outcomes:
    remedy = (
        "Restore the lost rows; a trainer may also have dropped a reward that was NaN. "
        "If the log is uneven by design, set uneven_rounds = true in [checks.complete]."
    )

    def position_after(step: int) -> int | None:
        return next((each.position for each in judged.rounds if each.number > step), None)

    yield from each(
        Kind.VIOLATION,
        f"steps are missing in {plural(len(log.gaps), 'place')}",
        [] if allow_gaps else log.gaps,
        lambda gap: judged.finding(f"there is no reward for {name_rounds(*gap)}", remedy, position_after(gap[1]), gap),
    )
    for name, last in (log.stopped or {}).items():
        message = f"{shorten(name, 80)} has no value after step {last:,}, while the rewards go on"
        remedy = f"A trainer may have dropped values that were NaN. If it was turned off, give --metric {name}=."
        yield one(Kind.VIOLATION, message, judged.finding(message, remedy, position_after(last)))
    if fewest is not None and (count := len(_steps(judged))) < fewest:
        message = f"the log has {plural(count, 'round')}, and {fewest:,} are required"
        yield one(Kind.VIOLATION, message, judged.finding(message, "Resume the run, or lower --rounds."))
    yield holds("no gap in the steps was found; completeness is metrics")


def stopped_short(judged: Candidate, log: LogDescription, stopped_at: int | None) -> Outcome:
    last = max(_steps(judged), default=0)
    planned = f" of the {log.planned_steps:,} planned" if log.planned_steps else ", and does not mark its end"
    message = f"the log stops at step {last:,}{planned}"
    if stopped_at == last:
        return one(Kind.WARNING, message, judged.finding(message, "Nothing to do: the policy's stopped_at allows it."))
    remedy = (
        "Wait for the run's end, resume it, or give its last checkpoint's log. "
        f"To judge it as it is, set stopped_at = {last} in [checks.finished]."
    )
    return one(Kind.UNDECIDED, message, judged.finding(message, remedy, 0))
