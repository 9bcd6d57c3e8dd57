"""What a gain is measured in, and whether two runs' rewards mean the same."""

import math
from collections.abc import Sequence

from rl_gate.checks.outcome import Kind, Outcome, one, unplaced
from rl_gate.checks.settings import Terms
from rl_gate.evidence.averages import SCORE
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.table import PART
from rl_gate_tape.text import first_few, quote

_MOST_NAMES = 12


def objective_of(terms: Terms, *runs: Candidate) -> str:
    """As the name of a series."""
    has_success = all(each.run.series.curve("success") for each in runs)
    if terms.objective is None:
        return "success" if terms.profile == "release" and has_success else "reward"
    is_a_part = all(PART + terms.objective in each.run.everything.samples for each in runs)
    if terms.objective == "reward" or (terms.objective == "success" and (has_success or not is_a_part)):
        return terms.objective
    return PART + terms.objective


def in_words(series: str) -> str:
    if series.startswith(SCORE):
        return f"score {quote(series.removeprefix(SCORE), 160)}"
    return f"part {quote(series.removeprefix(PART))}" if series.startswith(PART) else series


def not_recorded(objective: str, judged: Candidate, who: str = "the run") -> Outcome | None:
    run = judged.run
    if run.series.curve(objective) or any(each.scores(objective) for each in run.evals):
        return None
    known = ["reward", *(["success"] if run.series.curve("success") else []), *run.everything.samples.parts]
    known += run.part_roles if run.averages else []
    message = f"the objective is {in_words(objective)}, which {who} does not record"
    return one(Kind.UNDECIDED, message, unplaced(message, f"Set --objective to one of: {listed(known)}."))


def not_comparable(objective: str, runs: Sequence[Candidate]) -> Outcome | None:
    """A run that records no parts could have any reward, and gets the benefit of the doubt."""
    with_parts = [each.run for each in runs if each.run.part_roles]
    if objective != "reward" or all(_same_reward(with_parts[0], other) for other in with_parts[1:]):
        return None
    shared = [name for name in with_parts[0].part_roles if all(name in each.part_roles for each in with_parts)]
    message = f"the runs' rewards are made of different parts or weights; they share {listed(shared) or 'no part'}"
    choices = [*(["success"] if all(each.run.series.curve("success") for each in runs) else []), *shared]
    remedy = f"Set --objective to one of: {listed(choices)}." if choices else "Evaluate both with one reward function."
    return one(Kind.UNDECIDED, "the rewards do not mean the same", unplaced(message, remedy))


def listed(names: Sequence[str]) -> str:
    return first_few(names, _MOST_NAMES)


def _same_reward(one_run: Evidence, other: Evidence) -> bool:
    """A part with no weight is only watched, so it may be in one run alone."""
    ours, theirs = one_run.part_roles, other.part_roles
    for name in ours.keys() | theirs.keys():
        weights = [roles[name].weight if name in roles else 0.0 for roles in (ours, theirs)]
        if weights[0] is None or weights[1] is None:
            if name not in ours or name not in theirs:
                return False
        elif not math.isclose(weights[0], weights[1], rel_tol=0.01):
            return False
    return True
