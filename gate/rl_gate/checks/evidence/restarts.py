"""For `complete`: an island that stayed behind when another was restarted."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from rl_gate.checks.outcome import Kind, Outcomes, each
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.islands import Attempt, Island
from rl_gate_tape.text import plural

_REMEDY = (
    "Restart that island too, or give the judge its newer tape. If islands train on their own by design, set "
    "uneven_islands = true in [checks.complete]."
)


def missed_restarts(judged: Candidate) -> Outcomes:
    last_rounds = {island: rounds[-1].number for island, rounds in judged.run.trained_rounds.items() if rounds}
    if len(last_rounds) < 2 or judged.run.eval_only:
        return
    islands = [_Progress(judged.run.islands[island], last_round) for island, last_round in last_rounds.items()]
    missed = list(_behind(islands))
    yield from each(
        Kind.UNDECIDED,
        f"{plural(len(missed), 'island has', 'islands have')} missed a restart",
        missed,
        lambda pair: judged.finding(
            f"island {pair[1].id} was restarted and trained up to round {pair[1].last_round}; island {pair[0].id} has "
            f"only an earlier attempt, which ended at round {pair[0].last_round}",
            _REMEDY,
            pair[1].attempt.start and pair[1].attempt.start.position,
        ),
    )


class _Progress:
    def __init__(self, island: Island, last_round: int) -> None:
        self.id, self.attempt, self.last_round = island.id, island.last_trained, last_round
        takeover = self.attempt.takeover
        self.resumed_from = takeover.version if takeover else self.attempt.header.resumed_from or None
        trained = [each for each in island.attempts if each.takeover or each is island.attempts[0]]
        # A stage begins where training goes on although it had ended well, or with a longer plan.
        stages = [after for before, after in pairwise(trained) if before.completed or _plan(after) > _plan(before) > 0]
        self.stages = len(stages)
        redone = [each.takeover.version for each in stages[-1:] if each.takeover and each.takeover.redoes_completed]
        self.redone_from = redone[0] if redone else None
        self.versions = Counter(each.takeover.version for each in trained if each.takeover)
        self.completed_from = Counter(each.takeover.version for each in trained if each.takeover and each.completed)


def _behind(islands: list[_Progress]) -> Iterator[tuple[_Progress, _Progress]]:
    restarted = [island for island in islands if island.resumed_from is not None]
    # An island that has not ended well is for `finished` to report.
    for island in filter(lambda each: each.attempt.completed, islands):
        if ahead := next((other for other in restarted if _has_missed(island, other)), None):
            yield island, ahead


def _has_missed(island: _Progress, other: _Progress) -> bool:
    if island.stages >= other.stages > 0 or _was_running(island.attempt, other.attempt):
        return False
    if other.redone_from is not None:
        # An earlier restart from the same version, which both took part in, does not stand for this one.
        return island.versions[other.redone_from] < max(other.completed_from[other.redone_from], 1)
    took_part = island.resumed_from is not None and island.resumed_from >= (other.resumed_from or 0)
    # One that crashed only caught up with its own plan, if both had one all along.
    was_planned = bool(_plan(island.attempt) and _plan(other.attempt) and other.versions and not other.stages)
    return island.last_round < other.last_round and not (took_part or was_planned)


def _was_running(attempt: Attempt, other: Attempt) -> bool:
    ended, began = attempt.ends[-1].event.time_unix, other.header.time_unix
    own_start = attempt.header.time_unix
    return own_start is not None and ended is not None and began is not None and own_start <= began < ended


def _plan(attempt: Attempt) -> int:
    return attempt.header.rounds or 0
