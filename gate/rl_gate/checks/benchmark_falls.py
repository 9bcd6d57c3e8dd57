"""On a server, a benchmark's fall counts until later results make it good."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from rl_gate.checks.benchmark_evidence import comparisons_of, is_of_the_version, records_of, trusted_results
from rl_gate.checks.benchmark_scores import Watched, weigh
from rl_gate.checks.settings import Terms
from rl_gate.evidence.candidate import Candidate
from rl_gate_tape.weights.checkpoints import checkpoint_digest


class Fall(NamedTuple):
    """What a server needs, under any run's name, to tell whether later results make it good."""

    files: str  # the digest of those that fell
    is_of_a_conversion: bool  # against results of the same version, such as an export's source
    against: str | None  # the earlier model's digest, if its results have a receipt
    benchmark: str
    metric: str
    score_before: float
    size: float

    @classmethod
    def from_topic(cls, topic: str) -> Self:
        return cls(*json.loads(topic))

    @property
    def topic(self) -> str:
        return json.dumps(self)


class Falls(NamedTuple):
    shown: dict[Fall, Watched]  # by this run's own results
    open: set[Fall]  # shown or remembered, and not made good by the files that fell
    standing: set[Fall]  # those of them that count against the judged files


class _Comparison(NamedTuple):
    files: str
    is_of_a_conversion: bool
    against: str | None
    watched: Watched

    @property
    def fall(self) -> Fall:
        it = self.watched
        before, size = (float(f"{each:.6g}") for each in (it.scores.total_before, abs(it.change.value)))
        return Fall(self.files, self.is_of_a_conversion, self.against, it.benchmark, it.metric, before, size)

    def makes_good(self, fall: Fall) -> bool:
        """It must rule out that much of a fall, or fewer tasks, another draw or a weaker model would hide it."""
        watched, scores = self.watched, self.watched.scores
        if watched.benchmark != fall.benchmark or (self.is_of_a_conversion and not fall.is_of_a_conversion):
            return False
        if watched.rules.may_fall or watched.rules.metric not in (None, fall.metric):
            return True
        is_the_same_model = self.against is not None and self.against == fall.against
        weaker_by = 0 if is_the_same_model else max(scores.sign * (fall.score_before - scores.total_before), 0)
        return watched.metric == fall.metric and not watched.has_lost and scores.possible_fall + weaker_by < fall.size


def falls_of(judged: Candidate, terms: Terms, remembered: Iterable[Fall] = ()) -> Falls:
    """A fall counts against the whole version, until the same files or the judged ones make it good.

    Results of this very version can show only what a conversion lost, so a fall against them counts for its own files.
    """
    comparisons, open_falls = list(_comparisons(judged, terms)), set(remembered)
    shown = {each.fall: each.watched for each in comparisons if each.watched.has_lost}
    # Stored results are no new answer to a fall that another run has shown since.
    unanswered = open_falls - shown.keys() if judged.is_repeat else set()
    for each in comparisons:
        open_falls -= {fall for fall in open_falls if fall.files == each.files and each.makes_good(fall)}
        open_falls |= {each.fall} if each.watched.has_lost else set()
    open_falls |= unanswered
    current = trusted_results(judged)
    records = [judged.recorded_checkpoint, *(records_of(judged, current.after) if current else ())]
    own = {checkpoint_digest(record.event.files) for record in records if record}
    answers = [each for each in comparisons if each.files in own]

    def counts(fall: Fall) -> bool:
        return fall.files in own or not (fall.is_of_a_conversion or any(each.makes_good(fall) for each in answers))

    return Falls(shown, open_falls, set(filter(counts, open_falls)))


def _comparisons(judged: Candidate, terms: Terms) -> Iterator[_Comparison]:
    for results, before in comparisons_of(judged):
        files = checkpoint_digest(records_of(judged, results.after)[0].event.files)
        against = before.receipt.checkpoint if before.receipt else None
        is_of_a_conversion = is_of_the_version(judged, before)
        yield from (_Comparison(files, is_of_a_conversion, against, each) for each in weigh(results, terms).watched)
