"""One source's rows, replayed into the series that are current after its restarts."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import dropwhile, groupby, pairwise
from operator import attrgetter

from rl_gate_adapters.formats.events import damaged, whole
from rl_gate_adapters.formats.importing import Located, flaw
from rl_gate_adapters.formats.paths import folder_of
from rl_gate_adapters.logs import keys
from rl_gate_adapters.logs.blanks import blanks_at_the_end, blanks_in, missed_evals, share_steps, steps_without_reward
from rl_gate_adapters.logs.mapping import Choice, Chosen, Wishes, choose, is_episodic, is_nan_at_first
from rl_gate_adapters.logs.reading import ROUNDED_TO_ZERO, LoggedRun, Point, Row, Status
from rl_gate_adapters.logs.settings import Config, config_beside, settings_beside
from rl_gate_tape.errors import DamagedFile
from rl_gate_tape.files.streams import Stream
from rl_gate_tape.metric_names import is_of_an_eval, update_quantity

_MOST_KEYS = 10_000
# With more steps than this that come twice in a row, the log has several rows for a step, and no restart at each.
_REPEATS_BY_RESTART = 3
_MOST_RESTARTS, _MOST_RESTARTED_SHARE = 5, 0.1
_EVEN_SHARE = 0.75
# Every row of these is a step. A tracker also has rows for whatever else a program logs.
_TABLES = ("csv", "jsonl", "trainer-state")
_FEWEST_STEPS_AHEAD = 3
_OF_AN_UPDATE = ("loss", "grad_norm", "lr")
# A blank in these is no NaN, but they must last as long as the rewards do.
_LASTING = ("success", "flat_groups", "truncated", "length", "entropy", "kl", "lr", "logprob_gap")


@dataclass(eq=False)
class History:
    name: str
    format: str
    wishes: Wishes
    streams: list[Stream]
    rows: list[Row] = field(default_factory=list)
    flaws: list[Located] = field(default_factory=list)
    status: Status = field(default_factory=Status)
    seen: dict[str, bool] = field(default_factory=dict)  # every key, and whether it was wanted
    # The cached properties are for use once all rows are in. `series` fills these.
    restarts: list[int] = field(default_factory=list)
    superseded: int = 0
    corrected: dict[str, str] = field(default_factory=dict)  # by quantity: where its values are from

    def read(self, run: LoggedRun, prefix: str = "") -> "History":
        """`prefix` is put before every key."""
        self.status = Status(settings=settings_beside(self.streams[0].path))
        try:
            for each in run.read(self.streams, lambda key: self._wants(prefix + key)):
                if isinstance(each, Row):
                    values = {prefix + key: value for key, value in each.values.items()} if prefix else each.values
                    self.rows.append(each._replace(values=values) if prefix else each)
                elif isinstance(each, Status):
                    self.status = self.status.then(each)
                else:
                    self.flaws.append(each)
        except DamagedFile as damage:
            self.flaws.append(damaged(self.streams[0].name, damage))
        return self

    def continued_by(self, later: "History") -> "History":
        streams, rows, flaws = self.streams + later.streams, self.rows + later.rows, self.flaws + later.flaws
        status = self.status.then(later.status)
        return History(self.name, self.format, self.wishes, streams, rows, flaws, status, self.seen | later.seen)

    def borrow(self, other: "History") -> None:
        """The scores, losses and gradient norms that only another source of this run has, if both count steps alike."""
        last, end, has_evals = other.rewards[-1], self.rewards[-1].step, "eval" in self.series
        if not any(each.step == last.step and are_alike(each.value, last.value) for each in self.rewards):
            return
        for name in (name for name in other.series if name not in self.series):
            if name in ("loss", "grad_norm") or "score:" in name or (_is_eval(name) and not has_evals):
                # It may count updates, and those past the last reward are no steps without one.
                self.add(name, other.chosen[name], means_by_step(other.series[name], end), other)
        for domain, series in other.domains.items() if not has_evals else ():
            if evals := {name: series[name] for name in series if _is_eval(name)}:
                self.domains.setdefault(domain, {}).update(evals)

    def add(self, name: str, chosen: Chosen, points: list[Point], source: "History") -> None:
        self.series[name], self.chosen[name] = points, chosen
        self.streams = list(dict.fromkeys(self.streams + source.streams))

    @cached_property
    def config(self) -> Config:
        return config_beside(self.streams[0].path, self.wishes.given)

    @property
    def folder(self) -> str:
        return folder_of(self.streams[0].path)

    def _wants(self, key: str) -> bool:
        if key not in self.seen:
            if len(self.seen) == _MOST_KEYS:
                raise DamagedFile(f"the log has more keys than the limit of {_MOST_KEYS:,}", "Export fewer of them.")
            self.seen[key] = self.wishes.wants(key)
        return self.seen[key]

    @cached_property
    def logged(self) -> list[str]:
        """The wanted keys that have a value."""
        return sorted({key for row in self.rows for key in row.values})

    @cached_property
    def choice(self) -> Choice:
        values_of = cache(lambda key: [row.values[key] for row in self.rows if key in row.values])
        return choose(self.logged, self.seen, self.wishes, values_of)

    @property
    def chosen(self) -> dict[str, Chosen]:
        return self.choice.series

    @cached_property
    def series(self) -> dict[str, list[Point]]:
        if not self.chosen:
            return {}
        series = self._combined(self.chosen)
        if is_nan_at_first(self.chosen["reward"].keys[0]):
            series["reward"] = list(dropwhile(lambda each: math.isnan(each.value), series["reward"]))
        if series["reward"]:
            end = series["reward"][-1].step
            series |= {name: means_by_step(points, end) for name, points in series.items() if "score:" in name}
            series |= self._corrections(series)
            series |= self._with_blanks(series)
        return {name: points for name, points in series.items() if points}

    @cached_property
    def domains(self) -> dict[str, dict[str, list[Point]]]:
        """The series of each. A step that lacks one drew none of that domain's tasks."""
        return {domain: self._combined(chosen) for domain, chosen in self.choice.domains.items()}

    def _combined(self, chosen: Mapping[str, Chosen]) -> dict[str, list[Point]]:
        return {name: _combined(name, each, self._by_key) for name, each in chosen.items()}

    def facts(self, series: Mapping[str, list[Point]]) -> keys.Facts:
        def by_step(points: Iterable[Point]) -> keys.Steps:
            return {each.step: each.value for each in points}

        others = {key: by_step(_combined(key, Chosen((key,)), self._by_key)) for key in self.choice.others}
        return keys.Facts(self.status.settings, {name: by_step(own) for name, own in series.items()}, others)

    def _corrections(self, series: dict[str, list[Point]]) -> dict[str, list[Point]]:
        facts, corrected = self.facts(series), {}
        for engine in self.choice.engines:
            for name, (values, source) in engine.corrections(facts).items():
                if name not in self.wishes.metrics:
                    rewards = (each for each in series["reward"] if each.step in values)
                    corrected[name] = [each._replace(value=values[each.step]) for each in rewards]
                    self.corrected[name] = source
        return corrected

    def _with_blanks(self, series: dict[str, list[Point]]) -> dict[str, list[Point]]:
        """The losses, gradient norms, reward parts and other evals, with NaN where they went missing."""
        with_signal, filled = _with_signal(series), {}
        flat = {each.step for each in series["reward"]} - {each.step for each in with_signal}
        beside = [[it for it in series.get(name, ()) if it.step not in flat] for name in ("reward", *_OF_AN_UPDATE)]
        for name, points in series.items():
            key = name.removeprefix("metric:")
            if name.startswith(f"{keys.PART}:"):
                blanks = blanks_in(points, series["reward"], self._is_after)
            elif name.startswith("eval:score:") and is_of_an_eval(self.chosen[name].keys[0]):
                blanks = missed_evals(points, [], series["reward"])
            elif not update_quantity(key) or "score:" in name:
                continue
            elif is_of_an_eval(key):
                blanks = missed_evals(points, self._eval_steps, series["reward"])
            elif name == "loss" and not points:
                blanks = [each._replace(value=math.nan) for each in with_signal]
            else:
                missed = [*blanks_in(points, with_signal, self._is_after), *blanks_at_the_end(points, beside)]
                blanks = list({each.step: each for each in missed}.values())
            filled[name] = sorted([*points, *blanks], key=attrgetter("step"))
        return filled

    def _is_after(self, row: Row, other: Row) -> bool:
        """In the order of writing. The processes of a W&B run each keep their own."""
        return self._order[id(row)] > self._order[id(other)] or (self.format == "wandb" and row.file != other.file)

    @cached_property
    def _order(self) -> dict[int, int]:
        return {id(row): at for at, row in enumerate(self.rows)}

    @cached_property
    def stopped(self) -> dict[str, int]:
        """The last step of each series that ends while the rewards go on."""
        due, lasting = _with_signal(self.series), {name: self.series.get(name, []) for name in _LASTING}
        return {
            name: points[-1].step
            for name, points in lasting.items()
            # A setting, such as the learning rate, may be logged once.
            if len(points) > 1 and any(each.step > points[-1].step for each in blanks_in(points, due, self._is_after))
        }

    @property
    def rewards(self) -> list[Point]:
        return self.series.get("reward", [])

    @cached_property
    def stride(self) -> int | None:
        """The steps from one reward to the next, if they are even apart from gaps."""
        gaps = [after.step - before.step for before, after in pairwise(self.rewards)]
        if not gaps or is_episodic(self.chosen["reward"].keys[0]):
            return None
        usual, count = Counter(gaps).most_common(1)[0]
        # The first step and the last can be logged out of turn.
        return usual if count >= _EVEN_SHARE * len(gaps) and not any(gap % usual for gap in gaps[1:-1]) else None

    @cached_property
    def gaps(self) -> list[tuple[int, int]]:
        """The first and last step of each stretch that has no reward, and should."""
        by_start = dict([*steps_without_reward(self._training_rows, self.rewards), *self._off_stride])
        return sorted(by_start.items())

    @property
    def _training_rows(self) -> list[tuple[int, Row]]:
        """Those that could have held a reward."""
        files = {each.row.file for each in self.rewards}
        evals = {key for name, each in self.chosen.items() if name.startswith("eval") for key in each.keys}
        evals |= {key for key in self.logged if is_of_an_eval(key)}
        beside = {key for each in self.rewards for key in each.row.values} - evals - {*keys.TRAINER_STEPS, keys.EPOCH}
        return [
            (step, row)
            for step, row in self._stepped
            if not beside.isdisjoint(row.values)
            or (self.format in _TABLES and row.file in files and evals.isdisjoint(row.values))
        ]

    @property
    def _off_stride(self) -> list[tuple[int, int]]:
        if not (stride := self.stride):
            return []
        # A tracker that counts its own calls spends a step on each eval.
        trained = {each.step for name in ("loss", "grad_norm") for each in self.series.get(name, ())}
        otherwise_used = {step for step, _ in self._stepped} - trained
        spans = [(before.step + stride, after.step - stride) for before, after in pairwise(self.rewards)]
        gaps = [(first, last) for first, last in spans if first <= last and not {first, last} <= otherwise_used]
        # A writer can turn NaN into a blank, and then the rewards end before the rows that they came in do.
        final = self.rewards[-1]
        beside = (points for name, points in self.series.items() if not name.startswith(("eval", "score:")))
        ends = [points[-1].step for points in beside if any(each.row is final.row for each in points)]
        # A trainer that writes rows of its own can be a few steps ahead.
        steps, updates = {each.step for each in self.rewards}, (self.series.get(name, []) for name in _OF_AN_UPDATE)
        ahead = (points[-1].step for points in updates if share_steps(points, steps))
        ends += [end for end in ahead if end > final.step + _FEWEST_STEPS_AHEAD * stride]
        allowed = 0 if gaps else max(0, *(last - first + stride for first, last in spans))
        if self.format not in (*_TABLES, "console"):  # A tracker's row can hold the update that led to its step.
            allowed = max(allowed, stride)
        due = final.step + stride
        return gaps + [(due, end) for end in sorted(ends)[-1:] if end >= due + allowed]

    @cached_property
    def furthest_step(self) -> int:
        """With a reward, in any attempt."""
        return max(step for step, row in self._stepped if self.chosen["reward"].keys[0] in row.values)

    @cached_property
    def has_rows_to_average(self) -> bool:
        key = self.chosen["reward"].keys[0]
        steps = (step for step, row in self._stepped if key in row.values)
        repeated = {after for before, after in pairwise(steps) if before == after}
        return len(repeated) > _REPEATS_BY_RESTART or bool(repeated and is_episodic(key))

    @cached_property
    def _stepped(self) -> list[tuple[int, Row]]:
        """A row with no step belongs to the step before it. If no reward has one, the rewards are counted."""
        reward = self.chosen["reward"].keys[0]
        own = [key for key in keys.TRAINER_STEPS if key in self.logged]
        stepped, step = [], 0
        for row in self.rows:
            given = next((whole(row.values[key]) for key in own if key in row.values), row.step) if own else row.step
            step = step + (reward in row.values) if given is None else given
            stepped.append((step, row))
        return stepped

    @cached_property
    def _by_key(self) -> dict[str, list[Point]]:
        """The values that are current, with NaN for each eval that was missed."""
        by_key = dict(self._replayed)
        for key in self._eval_keys:
            rewards = by_key[self.chosen["reward"].keys[0]]
            by_key[key] = by_key[key] + missed_evals(by_key[key], self._eval_steps, rewards)
        return by_key

    @cached_property
    def _eval_keys(self) -> set[str]:
        every = (self.chosen, *self.choice.domains.values())
        return {key for chosen in every if "eval" in chosen for key in chosen["eval"].keys}

    @cached_property
    def _eval_steps(self) -> list[int]:
        return sorted({each.step for key in self._eval_keys for each in self._replayed[key]})

    @cached_property
    def _counted_by_update(self) -> set[str]:
        """The keys whose steps run ahead of the rewards around them, as when a rollout gives several updates."""
        reward = self.chosen["reward"].keys[0]
        places = [at for at, (_, row) in enumerate(self._stepped) if reward in row.values]
        is_ahead: dict[str, dict[int, bool]] = {}
        for at, (step, row) in enumerate(self._stepped):
            following = bisect_left(places, at)
            if reward not in row.values and 0 < following < len(places):
                for key in row.values:
                    is_ahead.setdefault(key, {})[following] = step > self._stepped[places[following]][0]
        return {
            key
            for key, waits in is_ahead.items()
            if key not in self._eval_keys and sum(waits.values()) >= max(_FEWEST_STEPS_AHEAD, len(waits) / 2)
        }

    @cached_property
    def _replayed(self) -> dict[str, list[Point]]:
        """Each key on its own, as an engine can log them on different counts. A restart of the reward cuts them all."""
        by_key: dict[str, list[Point]] = {key: [] for key in self.choice.keys}
        reward, keeps_repeats = self.chosen["reward"].keys[0], self.has_rows_to_average
        for step, together in groupby(self._stepped, lambda each: each[0]):
            written: set[str] = set()
            for _, row in together:
                written.update(row.values)
                for key, value in row.values.items():
                    if (points := by_key.get(key)) is None:
                        continue
                    if key in self._counted_by_update:  # It belongs to the rollout before it.
                        points.append(Point(by_key[reward][-1].step if by_key[reward] else 0, value, row))
                        continue
                    if points and points[-1].step >= step + keeps_repeats:
                        dropped = _cut(points, step + (keeps_repeats and points[-1].step == step))
                        if key == reward:
                            self.restarts.append(step)
                            self.superseded += dropped
                            for other in by_key.keys() - (written - self._counted_by_update):
                                _cut(by_key[other], step)
                    points.append(Point(step, value, row))
        kept = len(by_key[reward])
        # Rows that were sorted as text go back seldom, and far.
        is_shuffled = (
            len(self.restarts) > _MOST_RESTARTED_SHARE * (self.superseded + kept) or self.superseded > 3 * kept
        )
        if len(self.restarts) > _MOST_RESTARTS and is_shuffled:
            message = f"the step goes back {len(self.restarts):,} times, which is too often for restarts"
            remedy = 'Keep one run in the file, in the order of training, with its count in a column named "step".'
            self.flaws.append(flaw(self.streams[0].name, None, message, remedy, status="inconclusive"))
        return by_key


def are_alike(one: float, other: float) -> bool:
    """Apart from rounding, to as few as two decimals."""
    error = 6e-3 if one == round(one, 2) or other == round(other, 2) else 6e-4
    return math.isclose(one, other, rel_tol=6e-4, abs_tol=error) or (math.isnan(one) and math.isnan(other))


def _is_eval(name: str) -> bool:
    return name.partition(":")[0] == "eval"


def _with_signal(series: Mapping[str, list[Point]]) -> list[Point]:
    """The rewards that an update was due for. A trainer may skip it, and so its loss, when no group varies."""
    flat = {each.step for each in series.get("flat_groups", ()) if each.value >= 1}
    flat |= {each.step for name in ("reward_std", keys.BATCH_SPREAD) for each in series.get(name, ()) if not each.value}
    return [each for each in series["reward"] if each.step not in flat]


def _cut(points: list[Point], step: int) -> int:
    before = len(points)
    while points and points[-1].step >= step:
        points.pop()
    return before - len(points)


def _combined(name: str, chosen: Chosen, by_key: dict[str, list[Point]]) -> list[Point]:
    """One point for each step, in rl-gate's units."""
    own = [by_key[key] for key in chosen.keys if by_key[key]]
    if _is_eval(name) and len(own) > 1:
        own = _of_the_last_eval(own)
    points = sorted((each for of_key in own for each in of_key), key=attrgetter("step"))
    if name in ("lr", "grad_norm"):  # Rounded to 0 is not 0, and says nothing else.
        points = [each for each in points if each.value != ROUNDED_TO_ZERO]
    if len({each.step for each in points}) < len(points):
        points = means_by_step(points)
    if (chosen.scale, chosen.offset) == (1, 0):
        return [each._replace(value=0.0) if each.value == ROUNDED_TO_ZERO else each for each in points]
    return [each._replace(value=each.value * chosen.scale + chosen.offset) for each in points]


def _of_the_last_eval(sets: list[list[Point]]) -> list[list[Point]]:
    """Its sets, at the steps that have them all: a mean over other sets is no point of the same series."""
    last = max(points[-1].step for points in sets)
    sets = [points for points in sets if points[-1].step == last]
    shared = set.intersection(*({each.step for each in points} for points in sets))
    return [[each for each in points if each.step in shared] for points in sets]


def means_by_step(points: Sequence[Point], last: float = math.inf) -> list[Point]:
    """Those past the `last` step count in it."""
    steps = ((step, list(together)) for step, together in groupby(points, lambda each: int(min(each.step, last))))
    return [Point(step, sum(each.value for each in own) / len(own), own[0].row) for step, own in steps]
