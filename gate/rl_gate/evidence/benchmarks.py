"""What a benchmark harness left in a folder. It holds no question and no answer, so it can be sent to a server."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from rl_gate.verdict import DIGEST_PATTERN
from rl_gate_tape.privacy import task_label
from rl_gate_tape.weights.checkpoints import is_left_out

Digest = Annotated[str, Meta(pattern=DIGEST_PATTERN)]
Share = Annotated[float, Meta(ge=0, le=1)]
# Far below the largest float, so that squares and sums stay finite.
LARGEST_SCORE = 1e100
Number = Annotated[float, Meta(ge=-LARGEST_SCORE, le=LARGEST_SCORE)]


class Score(Struct, frozen=True, omit_defaults=True):
    """One metric of one benchmark. Each list has an entry for each of the benchmark's tasks, in their order."""

    # A task's mean over its valid tries, or None if it has no valid one.
    # The whole list is None if the total is no mean over tasks, as with BLEU.
    values: list[Number | None] | None
    reported: Number | None = None  # the harness's own total
    higher_is_better: bool | None = None  # of the total, if the harness says
    # The share of each task's tries that have no valid score. Needed only if some task has both kinds.
    errors: list[Share] | None = None
    # Where the total is sum(weight * value) / sum(weight): instructions in IFEval, bytes in bits_per_byte.
    weights: list[Annotated[float, Meta(ge=0, le=LARGEST_SCORE)]] | None = None
    is_exponential: bool = False  # the total is e to the power of that mean, as a perplexity is
    chance: Number | None = None  # the most that guessing scores, if the harness's files show that


class Benchmark(Struct, frozen=True, omit_defaults=True):
    tasks: list[str]  # their ids, each once, in any order. Empty if only totals were written.
    scores: dict[str, Score]  # by the name that a policy's `metric` gives
    contents: list[str] | None = None  # for each task, a hash of its question and prompt
    settings: dict[str, str] = {}  # what changes the questions or their grading, each through `setting`
    incomplete: list[str] = []  # each reads after the benchmark's name: "was limited to 10 of 120 tasks"
    members: list[str] = []  # of a group such as MMLU. Its tasks are theirs, and they hold the contents and settings.
    may_be_stale: bool = False  # the harness's files show that a server or a cache may have answered, not these weights

    def __post_init__(self) -> None:
        lists = [self.contents, *(each for it in self.scores.values() for each in (it.values, it.errors, it.weights))]
        if any(each is not None and len(each) != len(self.tasks) for each in lists):
            raise ValueError("each list of a benchmark needs one entry for each task")
        if len(set(self.tasks)) != len(self.tasks):
            raise ValueError("a benchmark names a task twice")

    def places_in(self, other: "Benchmark") -> Sequence[int]:
        """Of each task, or -1. A shuffled dataset gives the same questions other ids."""
        own, theirs = self.tasks, other.tasks
        if (own, self.contents) == (theirs, other.contents):
            return range(len(own))
        if self.contents and other.contents:
            questions = set(other.contents)
            if len(questions) == len(theirs) == len(own) and questions == set(self.contents):
                own, theirs = self.contents, other.contents
        places = {task: place for place, task in enumerate(theirs)}
        return [places.get(task, -1) for task in own]

    @property
    def telling_tasks(self) -> int:
        """How many have another score than the commonest one. Where all score alike, so may any two models."""
        counts = (Counter(each for each in score.values or () if each is not None) for score in self.scores.values())
        return max((each.total() - max(each.values(), default=0) for each in counts), default=0)

    def scores_as(self, other: "Benchmark") -> bool:
        """On every task that both have a valid score for."""
        places = self.places_in(other)
        if -1 in places or self.scores.keys() != other.scores.keys():
            return False
        sides = [(score.values, other.scores[name].values) for name, score in self.scores.items()]
        pairs = ((own[n], theirs[at]) for own, theirs in sides if own and theirs for n, at in enumerate(places))
        return all(own == theirs or None in (own, theirs) for own, theirs in pairs)


class Receipt(Struct, frozen=True):
    """What `rl-gate evaluate` saw: these results came from a command that was given these files."""

    schema: Literal["rl-gate.receipt/v1"]
    checkpoint: Digest
    files: dict[str, str]  # the checkpoint's, by relative path: SHA-256
    results: Digest
    created_at: str

    def is_for(self, files: Mapping[str, str]) -> bool:
        """A record may also name files that no loader reads, and a single file may have been renamed on its way."""
        model = {name: sha256.lower() for name, sha256 in files.items() if name in self.files or not is_left_out(name)}
        return model == self.files or (len(self.files) == 1 and [*model.values()] == [*self.files.values()])


class Results(Struct, frozen=True, omit_defaults=True):
    path: str  # of the folder, as it was given
    harness: str  # such as "lm-eval". If the folder has several, their names with ", " between them.
    digest: Digest  # of the result files as they are now
    benchmarks: dict[str, Benchmark]
    models: list[str] = []  # as the harness names them
    receipt: Receipt | None = None

    @property
    def were_changed(self) -> bool:
        return self.receipt is not None and self.receipt.results != self.digest

    def is_for(self, files: Mapping[str, str]) -> bool:
        return self.receipt is not None and self.receipt.is_for(files)

    def has_the_files_of(self, other: "Results") -> bool:
        if other.receipt is not None:
            return self.is_for(other.receipt.files)
        # Two models can give the same scores, or have had the same path, but hardly both.
        is_named_alike = bool(other.models) and other.models == self.models
        return is_named_alike and (other.digest == self.digest or self.tasks_scored_as(other, served=False) > 0)

    def tasks_scored_as(self, other: "Results", *, served: bool) -> int:
        """The telling tasks of the benchmarks that were served, or of the rest. 0 if any task's score differs."""
        shared = [
            name for name, own in self.benchmarks.items() if own.may_be_stale == served and name in other.benchmarks
        ]
        are_alike = all(self.benchmarks[name].scores_as(other.benchmarks[name]) for name in shared)
        return sum(self.benchmarks[name].telling_tasks for name in shared) if are_alike else 0


class Benchmarked(Struct, frozen=True, forbid_unknown_fields=True):
    """A model's results, and those that it is held up against."""

    after: Results
    before: Results | None = None

    @property
    def sides(self) -> list[Results]:
        return [self.after] if self.before is None else [self.after, self.before]

    @property
    def were_changed(self) -> bool:
        return any(each.were_changed for each in self.sides)

    @property
    def is_against_itself(self) -> bool:
        return self.before is not None and self.after.has_the_files_of(self.before)


def setting(value: object) -> str:
    """A number, a boolean or None as itself. Anything else may hold a prompt, so only its hash is kept."""
    encoded = msgspec.json.encode(value, order="sorted")
    if value is None or isinstance(value, int | float):
        return encoded.decode().removesuffix(".0")
    return f"#{hashlib.sha256(encoded).hexdigest()[:16]}"


def without_names(results: Results) -> Results:
    """For a server. A task's id can be its whole question, so it is treated as a tape's is."""
    benchmarks = {
        name: msgspec.structs.replace(benchmark, tasks=list(map(task_label, benchmark.tasks)))
        for name, benchmark in results.benchmarks.items()
    }
    return msgspec.structs.replace(results, path="", benchmarks=benchmarks, models=list(map(setting, results.models)))
