"""Judge each recorded checkpoint of a run, and pick the best one that passes."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from rl_gate.checks.catalog import CHECKS
from rl_gate.checks.declaration import Need
from rl_gate.checks.objective import in_words, objective_of
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.exports import source_digest
from rl_gate.evidence.table import PART
from rl_gate.evidence.weights import Offered
from rl_gate.policy import Policy
from rl_gate.running import run_check
from rl_gate.verdict import CheckpointList, CheckResult, ListedCheckpoint, decide
from rl_gate_tape.checkpoints import checkpoint_digest
from rl_gate_tape.text import printable

# A score from training covers the latest whole rounds that come to this many groups or episodes.
_POINTS_TO_SCORE = 64


def rank_checkpoints(
    judged: Candidate, policy: Policy, *, latest: int | None = None, known: Sequence[CheckResult] = ()
) -> CheckpointList:
    """`known` are results for `judged` itself. Those on the whole run are used again."""
    run = judged.run
    rivals = len({mark.event.policy_version for mark in run.checkpoints})
    candidates = [
        replace(
            judged,
            checkpoint=_offered(judged, mark.position, checkpoint_digest(mark.event.files)),
            record=mark,
            rivals=rivals,
        )
        for mark in run.checkpoints[-(latest or 0) :]
    ]
    # A check that can only warn decides nothing.
    checks = [check for check in CHECKS.values() if policy.level_of(check) in ("required", "block")]
    results: dict[tuple[str, int | None], CheckResult] = {
        (each.id, None): each for each in known if CHECKS[each.id].family == "evidence"
    }
    objective = objective_of(policy, judged)
    by_eval = _eval_scores(judged, objective)
    listed = []
    while candidates:  # Each is let go when it is done, with the copies that it made.
        candidate, own = candidates.pop(0), []
        assert candidate.record is not None
        for check in checks:
            key = check.id, None if check.family == "evidence" else candidate.version
            if key not in results or Need.CHECKPOINT in check.needs or check.bars_a_waiver:
                results[key] = run_check(check, candidate, policy)
            own.append(results[key])
        path = run.checkpoint_paths[candidate.record.position]
        listed.append(
            ListedCheckpoint(
                policy_version=candidate.record.event.policy_version,
                path=path and printable(path),
                digest=checkpoint_digest(candidate.record.event.files),
                verdict=decide(own),
                score=by_eval.get(candidate.version) if by_eval else _training_score(candidate, objective),
                blocked_by=[result.id for result in own if result.blocks],
                export_of=source_digest(candidate.record.event),
            )
        )
    scored_on = f"{'eval' if by_eval else 'training'} {in_words(objective)}" if listed else None
    return CheckpointList(checkpoints=listed, best=_best(listed), scored_on=scored_on, total=len(run.checkpoints))


def _offered(judged: Candidate, position: int, digest: str) -> Offered:
    """The files themselves where they were given, as their tensors count too."""
    is_given = judged.recorded_checkpoint is not None and judged.recorded_checkpoint.position == position
    return judged.checkpoint if is_given and judged.checkpoint else Offered(digest)


def _best(listed: Sequence[ListedCheckpoint]) -> int | None:
    """Files that were saved over cannot be promoted. Of equals, the later one trained for longer."""
    passing = [each for each in listed if each.verdict == "pass"]
    ranks = ((each.path is not None, each.score is not None, each.score or 0, each.policy_version) for each in passing)
    return max(ranks)[-1] if passing else None


def _eval_scores(judged: Candidate, objective: str) -> dict[int | None, float]:
    """By version, on the sets that the most checkpoints were run on. Empty if too few were for evals to decide."""
    versions = {mark.event.policy_version for mark in judged.run.checkpoints}
    by_set = [
        {each.version: scores for each, scores in own.scored(objective) if each.version in versions}
        for own in judged.run.eval_sets[None]
    ]
    most = max(by_set, key=len, default={})
    if not most or (len(most) < len(versions) and (len(most) < 2 or 2 * max(most) < max(versions))):
        return {}
    alike = [each for each in by_set if each.keys() == most.keys()]

    def score(version: int) -> float:
        # A part is null by design on the tasks that it does not apply to.
        means = [each[version].mean if objective.startswith(PART) else each[version].mean_at_worst for each in alike]
        return fmean(means, [len(each[version].means) for each in alike])

    return {version: score(version) for version in most}


def _training_score(candidate: Candidate, objective: str) -> float | None:
    if (curve := candidate.performance(objective)) is None:
        return None
    start = max(len(curve) - _POINTS_TO_SCORE, curve.last_window_start if curve.unit != "group" else 0)
    return curve[int(curve.rounds.searchsorted(curve.rounds[start])) if curve.unit == "group" else start :].mean
