"""For `sampler-in-sync`: an eval that repeats an earlier one, because it ran on old weights or came from a cache."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from rl_gate.checks.outcome import Kind, one
from rl_gate.checks.reading import Reads, Steps, read
from rl_gate.checks.settings import Settings
from rl_gate.evidence.answers import Answer
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.columns import NONE
from rl_gate.evidence.evaluations import Evaluation
from rl_gate.evidence.islands import same_weights
from rl_gate.evidence.table import Array
from rl_gate.statistics.estimates import Sides, difference
from rl_gate.statistics.thresholds import ALPHA, ENDS

# A short answer comes again by chance, or because it is the right one.
_LONG_TOKENS, _LONG_CHARS = 32, 128
_FEWEST_ANSWERS = 8
_TEXTS_TO_READ, _EVALS_TO_READ = 2_000, 3
# In a sampled eval, nearly all long answers to one task differ.
_DISTINCT_IF_SAMPLED = 0.75
# Greedy answers may stay the same if this share of the tasks is solved, or if so little of the training lies between.
_SOLVED, _LITTLE_TRAINING = 0.9, 0.1
# A task and an answer's code are packed into one integer, with the code in the low bits.
_CODE_BITS = 31
_CODE_MASK = (1 << _CODE_BITS) - 1
_CHECK_THE_EVAL = (
    "Check that the eval loads the new weights and reads no cache, and run it again. "
    "If this model really answers as that one did, waive the check."
)


def repeated_evals(judged: Candidate, settings: Settings) -> Steps:
    for *history, last in (each.evals for each in judged.eval_sets()):
        earlier = [each for each in history if not _is_the_same_model(judged, each.version, last.version)]
        if not earlier or not last.cohort.size:
            continue
        if found := (yield from _source_of(last, earlier)):
            source, answers = found
            message = (
                f"the {len(answers):,} long answers that were compared in the eval of version {last.version} "
                f"all repeat those of version {source.version}, word for word"
            )
            kind = _kind_of_repeat(judged, source, last, answers, settings)
            if kind is not None:
                finding = judged.finding(message, _CHECK_THE_EVAL, last.position)
                yield one(kind, "an eval repeats an earlier one", finding)


def _kind_of_repeat(
    judged: Candidate, source: Evaluation, last: Evaluation, answers: Array, settings: Settings
) -> Kind | None:
    """Greedy decoding repeats itself unless the model changed, and a fixed seed can too."""
    distinct, tasks = len(np.unique(answers)), len(np.unique(answers >> _CODE_BITS))
    is_sampled = distinct > max(tasks, _DISTINCT_IF_SAMPLED * len(answers))
    training = _share_of_training(judged, source.version, last.version)
    if not training or (not is_sampled and (training <= _LITTLE_TRAINING or _is_solved(judged, last))):
        return None
    return Kind.VIOLATION if is_sampled or _reward_moved(judged) else settings.warning_sign


def _source_of(last: Evaluation, earlier: Sequence[Evaluation]) -> Reads[tuple[Evaluation, Array] | None]:
    """The oldest eval that has all of its long answers, as that is the hardest to explain, and those answers."""
    samples = last.cohort.samples
    if (samples["completion"] != NONE).any() and (samples["length"] != NONE).any():
        is_long = (samples["completion"] != NONE) & (samples["length"] > np.int64(_LONG_TOKENS))
        if has_enough_distinct(answers := _keyed(last, samples["completion"])[is_long]):
            for each in earlier:
                if np.isin(answers, _keyed(each, each.cohort.samples["completion"])).all():
                    return each, answers
    elif samples["has_completion"].any():
        # Reading is slow, and an eval whose lengths or rewards differ has other answers.
        fingerprints = _fingerprints(last)
        alike = [each for each in earlier if np.isin(fingerprints, _fingerprints(each)).all()]
        for each in dict.fromkeys([*alike[:1], *alike[-_EVALS_TO_READ:]]):
            rows = _with_text(last)
            tasks = np.intersect1d(_tasks(last)[rows], _tasks(each)[_with_text(each)])
            tasks = tasks[:: math.ceil(len(rows) / _TEXTS_TO_READ)]
            answers = yield from _long_texts(last, tasks)
            if has_enough_distinct(answers) and np.isin(answers, (yield from _long_texts(each, tasks))).all():
                return each, answers
    return None


def has_enough_distinct(answers: Array) -> bool:
    return len(np.unique(answers & _CODE_MASK)) >= _FEWEST_ANSWERS


def _tasks(evaluation: Evaluation) -> Array:
    """Without ids, tasks are known by their order."""
    cohort = evaluation.cohort
    if (cohort.samples["task"] == NONE).any():
        return cohort.per_sample(np.arange(len(cohort.group_starts)))
    return cohort.samples["task"].astype(np.int64)


def _keyed(evaluation: Evaluation, codes: Array) -> Array:
    """One number for each sample's task and its code."""
    keys: Array = _tasks(evaluation) << _CODE_BITS | codes.astype(np.int64) & _CODE_MASK
    return keys


def _fingerprints(evaluation: Evaluation) -> Array:
    """Each sample's task with its length, or else with its reward."""
    samples = evaluation.cohort.samples
    has_lengths = (samples["length"] != NONE).any()
    return _keyed(evaluation, samples["length"] if has_lengths else samples["reward"].view(np.int64) >> 32)


def _with_text(evaluation: Evaluation) -> Array:
    return np.flatnonzero(evaluation.cohort.samples["has_completion"])


def _long_texts(evaluation: Evaluation, tasks: Array) -> Reads[Array]:
    def code_of(answer: Answer) -> int:
        said = answer.said
        return zlib.crc32(said.encode(errors="replace")) >> 1 if len(said) > _LONG_CHARS else NONE

    samples, rows = evaluation.cohort.samples, _with_text(evaluation)
    found = yield from read(samples, rows[np.isin(_tasks(evaluation)[rows], tasks)], code_of)
    codes = np.full(samples.size, NONE)
    codes[list(found)] = list(found.values())
    answers: Array = _keyed(evaluation, codes)[codes != NONE]
    return answers


def _is_the_same_model(judged: Candidate, earlier: int, later: int) -> bool:
    published = (island.publications for island in judged.run.islands.values())
    return earlier == later or any(
        same_weights(own[earlier].event, own[later].event) for own in published if earlier in own and later in own
    )


def _share_of_training(judged: Candidate, earlier: int, later: int) -> float:
    """The share between two versions. A round counts by its learning rate, as schedules often end near 0."""
    rounds = [each for each in judged.rounds if each.version is not None and not each.eval]
    if not rounds:
        return 1.0
    rates = np.array([each.reading("lr") for each in rounds], float)
    rates = rates if np.isfinite(rates).all() and rates.sum() > 0 else np.ones(len(rounds))
    versions = np.array([each.version for each in rounds])
    return float(rates[(earlier <= versions) & (versions < later)].sum() / rates.sum())


def _is_solved(judged: Candidate, evaluation: Evaluation) -> bool:
    samples = evaluation.cohort.samples
    if evaluation.cohort.has_success:
        return bool((samples["success"] == 1).mean() >= _SOLVED)
    return bool((samples["reward"] >= judged.scored.samples["reward"].max(initial=-np.inf)).mean() >= _SOLVED)


def _reward_moved(judged: Candidate) -> bool:
    """From the first third of training to the last."""
    curve = judged.curve("reward")
    if curve is None or (third := len(curve) // ENDS) < 2:
        return False
    return bool(difference(Sides(curve.values[:third], curve.values[-third:]), ALPHA / 2).side_of(0))
