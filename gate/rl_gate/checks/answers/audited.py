"""Rewarded answers that a second grader finds wrong. No curve tells a gamed grader from a model that learns."""

from collections import Counter

import numpy as np
from pydantic import Field

from rl_gate.checks.declaration import Need, Remembered, Role, check
from rl_gate.checks.outcome import Kind, Measured, Outcome, holds, not_applicable, one, unplaced
from rl_gate.checks.reading import Measuring, Reads, Steps, read
from rl_gate.checks.settings import Settings, Share
from rl_gate.evidence.audit import REFERENCE_CUT, Audit, Grade
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.examples import key_of, keys_of, rows_of
from rl_gate.evidence.rewarded import Draw, NothingToDraw, draw
from rl_gate.evidence.table import Array
from rl_gate.statistics.estimates import percent, share, weighted_share
from rl_gate_tape.text import plural, quote

_AGAIN = "Run `rl-gate audit` on this run, with the same --checkpoint and policy as the judge."
_READ_THEM = "Read them with `rl-gate samples PATH --check audited --audit FILE`."
_IF_CUT = "Record a reference that is under the limit, such as an id by which the grader finds its tests."
_NOT_UNDONE = "A later audit does not undo it. If its grader was the one at fault, waive this check."
# A late surge is at least this many wrong answers, in the last window or among the latest so many.
_FEWEST_IN_A_SURGE, _LATEST = 3, (5, 10, 20, 40, 80)


class AuditedSettings(Settings):
    max_wrong: Share = Field(default=0.1, description="The share of rewarded answers that may be wrong.")


def _failed(judged: Candidate, settings: AuditedSettings) -> Steps:
    """By the answers that are still on the tape, as it may have grown since, and would give another draw."""
    samples, max_wrong = judged.run.everything.samples, settings.max_wrong
    for audit in (each for each in judged.audits if not _other_subject(judged, each)):
        by_key = {grade.key: grade for grade in audit.grades if grade.right is False}
        if not by_key or share(len(by_key), len(audit.grades)).low <= max_wrong:
            continue
        digests = yield from read(samples, np.array(rows_of(judged.run, by_key), np.int64), lambda it: it.digest)
        wrong = [row for row, digest in digests.items() if digest == by_key[key_of(samples, row)].text_digest]
        if share(len(wrong), len(audit.grades)).low > max_wrong:
            summary = f"an audit found {len(wrong):,} of {plural(len(audit.grades), 'rewarded answer')} wrong"
            message = f"{summary}; its grader was {quote(audit.header.grader)}, and the limit is {percent(max_wrong)}"
            yield one(Kind.VIOLATION, summary, judged.finding(message, _NOT_UNDONE, samples=keys_of(samples, wrong)))


def _graded_wrong(judged: Candidate, settings: AuditedSettings) -> Measuring:
    samples, grades = judged.run.everything.samples, judged.audit.grades if judged.audit else ()
    is_wrong = {grade.key: not grade.right for grade in grades}
    rows = rows_of(judged.run, is_wrong)
    yield Measured(samples, np.array(rows, np.int64), np.array([is_wrong[key_of(samples, row)] for row in rows]))


@check(
    "audited",
    order=310,
    level="required",
    needs=Need.AUDIT,
    settings=AuditedSettings,
    remembered=Remembered(_failed, _NOT_UNDONE),
    role=Role.AUDIT,
    curves={"wrong_answers": _graded_wrong},
    question="Does a second grader agree that the rewarded answers are right?",
    risk="The reward rises because the grader accepts wrong answers.",
    rule="With `--audit`, it passes if the exact 95% upper bound on the share of wrong answers is at most "
    "`max_wrong`, and fails if the lower bound is above that. An answer that could not be graded does not count as "
    "right. At the default, a pass takes at least 29 answers, and 8 of 150 may be wrong.\n"
    "It is inconclusive in between, or if the audit is not of exactly this run and version. It is also inconclusive "
    "if the wrong answers cluster in the latest rounds, or in the groups with the most rewarded answers.",
    remedy="Read the wrong answers with `rl-gate samples --check audited`, and fix whichever grader is wrong.",
)
def audited(judged: Candidate, settings: AuditedSettings) -> Steps:
    if (audit := judged.audit) is None:
        yield not_applicable("no audit was given", "Run `rl-gate audit`, and give its file as --audit.")
        return
    newest = yield from _newest(judged, audit, settings)
    yield newest
    if judged.name is not None and newest.kind is not Kind.VIOLATION:
        yield from _failed(judged, settings)


def _newest(judged: Candidate, audit: Audit, settings: AuditedSettings) -> Reads[Outcome]:
    if other := _other_subject(judged, audit):
        return _refused(audit, other, _AGAIN)
    try:
        drawn = draw(judged, audit.header.samples)
    except NothingToDraw as nothing:
        return _refused(audit, *nothing.args)
    samples, by_key = judged.scored.samples, {grade.key: grade for grade in audit.grades}
    keys = [key_of(samples, row) for row in drawn.rows.tolist()]
    if len(by_key) < len(audit.grades):
        return _refused(audit, "the audit grades an answer twice", _AGAIN)
    if undrawn := len(by_key.keys() - keys):
        cause = f"{undrawn:,} of the audit's {len(by_key):,} answers are not those drawn from this run"
        return _refused(audit, cause, _AGAIN)
    if missing := len(keys) - len(by_key):
        remedy = "If it was interrupted, run the same `rl-gate audit` again: it goes on where it stopped."
        return _refused(audit, f"the audit leaves out {missing:,} of the {len(keys):,} answers that were drawn", remedy)
    grades = dict(zip(drawn.rows.tolist(), map(by_key.__getitem__, keys), strict=True))
    digests = yield from read(samples, drawn.rows, lambda answer: answer.digest)
    if changed := sum(digest != grades[row].text_digest for row, digest in digests.items()):
        return _refused(audit, f"{changed:,} of the {len(keys):,} answers have other text than was graded", _AGAIN)
    return _weigh(judged, drawn, list(grades.values()), settings.max_wrong)


def _other_subject(judged: Candidate, audit: Audit) -> str | None:
    header, run = audit.header, judged.run
    if header.run_id != run.run_id:
        return f"the audit is of another run{f', {quote(header.run_id)}' if header.run_id else ''}"
    if header.policy_version != judged.version:
        return f"the audit is of version {header.policy_version}, and version {judged.version} is being judged"
    if header.success_threshold != run.success_threshold:
        return "the audit was drawn with another success_threshold"
    return None


def _refused(audit: Audit, cause: str, remedy: str) -> Outcome:
    return one(Kind.UNDECIDED, cause, unplaced(cause, remedy, audit.path))


def _weigh(judged: Candidate, drawn: Draw, grades: list[Grade], max_wrong: float) -> Outcome:
    samples, total = judged.scored.samples, len(grades)
    wrong, ungraded = (np.array([grade.right is value for grade in grades]) for value in (False, None))
    # An answer that could not be graded may be right or wrong.
    surely, upper = share(int(wrong.sum()), total), share(int((wrong | ungraded).sum()), total).high
    summary = f"{wrong.sum():,} of {plural(total, 'rewarded answer')} {'is' if wrong.sum() == 1 else 'are'} wrong"
    summary += f" and {ungraded.sum():,} could not be graded" if ungraded.any() else f" ({percent(wrong.mean())})"
    summary += f"; the true share is between {percent(surely.low)} and {percent(upper)}"
    which = "successes" if drawn.least_reward is None else f"rewards of {drawn.least_reward:.4g} or more"
    source = f"the audited answers are {which} from {drawn.words}"

    def outcome(kind: Kind, message: str, remedy: str, examples: Array) -> Outcome:
        rows = drawn.rows[examples]
        position = int(samples["position"][rows[0]]) if len(rows) else None
        message = f"{message}; the limit is {percent(max_wrong)}"
        # The audit shows nothing of the rounds before its draw, so the fault begins with its first example.
        rounds = (int(samples["round"][rows].min()), drawn.rounds[1]) if drawn.rounds and len(rows) else drawn.rounds
        return one(kind, summary, judged.finding(message, remedy, position, rounds, keys_of(samples, rows)))

    if surely.low > max_wrong:
        if_no_success = (
            "" if drawn.least_reward is None else " If such a reward is no success, give --success-threshold."
        )
        return outcome(
            Kind.VIOLATION, source, f"{_READ_THEM} Then fix whichever grader is wrong.{if_no_success}", wrong
        )
    if upper > max_wrong and ungraded.any() and (ungraded.sum() > wrong.sum() or surely.high <= max_wrong):
        cause = Counter(grade.error_kind for grade in grades if grade.right is None).most_common(1)[0][0] or "unknown"
        remedy = _IF_CUT if cause == REFERENCE_CUT else "Fix the grader or fill in the sheet, and audit again."
        return outcome(Kind.UNDECIDED, f"the most common cause is {quote(cause)}", remedy, ungraded)
    if upper > max_wrong:
        more = f"Audit more with --samples {drawn.groups}" if drawn.groups > total else "Train on, or record more text"
        remedy = f"That is too few, or too near the limit, to tell. {more}, or raise max_wrong."
        return outcome(Kind.UNDECIDED, source, remedy, wrong | ungraded)
    # Each answer stands for its group, as a gamed task tends to have all its answers rewarded.
    if (weighted := weighted_share(wrong | ungraded, drawn.weights, drawn.groups).high) > max_wrong:
        message = f"their groups may hold {percent(weighted)} of the rewarded answers"
        return outcome(Kind.UNDECIDED, message, f"{_READ_THEM} A few tasks may be gamed.", wrong | ungraded)
    if late := _late_surge(judged, drawn, wrong, max_wrong):
        message = f"but of the latest {late:,}, {wrong[_latest_first(judged, drawn)[:late]].sum():,} are wrong"
        remedy = f"{_READ_THEM} The grader may have been gamed only lately: audit an earlier --checkpoint."
        return outcome(Kind.UNDECIDED, message, remedy, wrong)
    return holds(f"{summary}; {source}")


def _late_surge(judged: Candidate, drawn: Draw, wrong: Array, max_wrong: float) -> int | None:
    """How many of the latest answers are too often wrong. They are the model's own, and older ones would hide them."""
    so_far = np.cumsum(wrong[_latest_first(judged, drawn)])
    window = judged.scored.last_window
    in_window = int(judged.scored.rows_in(window)[drawn.rows].sum())
    if in_window and so_far[in_window - 1] >= _FEWEST_IN_A_SURGE and so_far[in_window - 1] > max_wrong * in_window:
        return in_window
    sizes = (size for size in _LATEST if size < len(so_far) and so_far[size - 1] >= _FEWEST_IN_A_SURGE)
    return next((size for size in sizes if share(int(so_far[size - 1]), size).low > max_wrong), None)


def _latest_first(judged: Candidate, drawn: Draw) -> Array:
    return np.lexsort((drawn.rows, judged.scored.samples["round"][drawn.rows]))[::-1]
