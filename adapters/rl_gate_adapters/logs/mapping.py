"""Choose, from the keys that a log has, the ones that stand for each quantity."""

import difflib
import math
import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from rl_gate_adapters import engines
from rl_gate_adapters.logs import keys
from rl_gate_adapters.logs.keys import EVAL_PART, NO_TIME_COUNT_OR_LENGTH, PART, USUAL, Key, KeyTable, LogKeys
from rl_gate_tape.metric_names import is_of_an_eval, update_quantity
from rl_gate_tape.text import first_few, quote

SCORES = "scores"  # what a user lists them under, if they are not to be found by their names
_MOST_LISTED = 60
_TIMES_THE_REWARD = 2  # An eval's tasks can be easier than those of training.
# A score of training that stays this low, and is 0 again within these steps, has only luck to fall from.
_LUCKY_SCORE, _LUCKY_STEPS = 0.05, 4
_LIKE_A_SCORE = re.compile(
    rf"(?i){NO_TIME_COUNT_OR_LENGTH}(?!.*(?<![a-z])(?:std|stderr|sem|var|min|max|p\d+|loss|coef|penalty|clip)(?![a-z]))"
    r".*(?<![a-z])(?:acc|accuracy|scores?|rewards?|success|correct|correctness|solved?|pass|win|f1|em|exact_match"
    r"|return|bleu|(?:avg|mean)@)(?![a-z])"
)
# Less is better, or it is a setting, or it is the best of several tries, which falls as a model gets surer.
_MAY_WELL_FALL = re.compile(
    r"(?i)(?<![a-z])(?:toxic|jailbreak|cheat|refus|fail|reject|wrong|entropy|varian|thresh"
    r"|(?:harm(?:ful\w*)?|attacks?|hack(?:s|ed|ing)?|weights?|scale|kl|no|non|not|zero|neg|negative|diff|gap|delta|gain"
    r"|margin)(?![a-z])|(?:pass|best|worst)(?:@|_at_|_)?(?!1(?!\d))\d)"
)

_ENGINES: list[LogKeys] = sorted(engines.declared("LOG_KEYS"), key=lambda each: each.order)


class Chosen(NamedTuple):
    """The keys whose mean is one series."""

    keys: tuple[str, ...]
    scale: float = 1.0
    offset: float = 0.0
    is_a_guess: bool = False

    def __str__(self) -> str:
        named = self.keys[0] if len(self.keys) == 1 else f"the mean of {', '.join(self.keys)}"
        if (self.scale, self.offset) == (-1, 1):
            return f"1 - {named}"
        return named + (f" x {self.scale:g}" if self.scale != 1 else "") + (f" {self.offset:+g}" if self.offset else "")


@dataclass(frozen=True)
class Wishes:
    """What the user has said about a log."""

    metrics: Mapping[str, str] = field(default_factory=dict)  # a quantity's key; empty to leave the quantity out
    guarded: Collection[str] = ()  # further keys to read
    run: str | None = None
    run_may_be_new: bool = False  # `run` need name no run, unless there are several to pick from
    given: Collection[str] = ()  # the paths of all files

    @property
    def named(self) -> list[tuple[str, str]]:
        """Each quantity and key. There can be several scores."""
        pairs = self.metrics.items()
        return [(name, key) for name, own in pairs for key in (own.split(",") if name == SCORES else [own]) if key]

    def scores_among(self, logged: Iterable[str]) -> list[str]:
        """The keys that the user listed as scores, or else those that are named like one."""
        if SCORES in self.metrics:
            return [key for key in logged if (SCORES, key) in self.named]
        like_one = filter(_LIKE_A_SCORE.match, logged)
        return [key for key in like_one if not (_MAY_WELL_FALL.search(key) or update_quantity(key))]

    def wants(self, key: str) -> bool:
        own = [*(key for _, key in self.named), *self.guarded]
        if key in (*own, *keys.TRAINER_STEPS, *keys.PLANNED_STEPS, *keys.ENDS, keys.SHARE_DONE, keys.EPOCH):
            return True
        if update_quantity(key) or self.scores_among([key]) or any(key in keys.eval_twins(each) for each in own):
            return True
        bare = key.removeprefix("eval_").removeprefix("eval/").removeprefix("test/")
        return any(map(_ANY_KEY.match, {key, bare, f"rollout/{bare}"}))


def _keys_of(tables: Iterable[KeyTable], name: str) -> list[Key]:
    return [Key(each) if isinstance(each, str) else each for table in tables for each in table.get(name, ())]


_TABLES = [*(each.table for each in _ENGINES), USUAL]
_NAMES = list(dict.fromkeys(name for table in _TABLES for name in table if name not in (PART, EVAL_PART)))


def _any_key() -> Key:
    tables = [*_TABLES, *(each.by_domain for each in _ENGINES)]
    patterns = [each.pattern for table in tables for name in table for each in _keys_of([table], name)]
    patterns += [pattern for each in _ENGINES for pattern in each.also_reads]
    return Key(re.sub(r"\(\?P<\w+>", "(?:", "|".join(dict.fromkeys(patterns))))


_ANY_KEY = _any_key()


def engines_with_reward(key: str) -> list[LogKeys]:
    return [engine for engine in _ENGINES if any(each.match(key) for each in _keys_of([engine.table], "reward"))]


@lru_cache
def is_episodic(key: str) -> bool:
    return any(engine.is_episodic for engine in engines_with_reward(key))


def reward_among(names: Collection[str]) -> str | None:
    found = _Log(list(names), sorted(names), Wishes()).find("reward", _TABLES)
    return found and found.keys[0]


def is_nan_at_first(key: str) -> bool:
    return any(engine.is_nan_at_first for engine in engines_with_reward(key))


@dataclass(frozen=True)
class Choice:
    """The keys of one log that are read."""

    series: dict[str, Chosen] = field(default_factory=dict)  # by the name of a series
    domains: dict[str, dict[str, Chosen]] = field(default_factory=dict)  # the same, for each domain
    engines: Sequence[LogKeys] = ()  # those that may have written the log
    others: Sequence[str] = ()  # those of their `also_reads`

    @property
    def keys(self) -> set[str]:
        every = (each for series in (self.series, *self.domains.values()) for each in series.values())
        return {*self.others, *(key for each in every for key in each.keys)}


def choose(
    logged: Sequence[str], seen: Collection[str], wishes: Wishes, values_of: Callable[[str], Sequence[float]]
) -> Choice:
    """`logged` are the wanted keys that have a value, and `seen` all keys. Nothing is chosen without a reward."""

    def size_of(key: str) -> float:
        return max(filter(math.isfinite, map(abs, values_of(key))), default=0)

    log = _Log(logged, sorted(seen), wishes)
    if (reward := log.find("reward", _TABLES)) is None:
        return Choice()
    log = log._replace(is_like_a_reward=lambda key: size_of(key) <= _TIMES_THE_REWARD * max(size_of(reward.keys[0]), 1))
    # One key can mean different things in two engines, so the reward's key says whose the others are.
    likely = engines_with_reward(reward.keys[0]) or [each for each in _ENGINES if not each.needs_own_reward]
    tables = [*(each.table for each in likely), USUAL]
    chosen = {name: found for name in _NAMES if (found := log.find(name, tables))}
    # A trainer that has a key for its loss, and never a value, wrote NaN as a blank.
    if "loss" not in chosen and (blank := log._replace(logged=log.seen).find("loss", tables)):
        chosen["loss"] = blank
    chosen |= log.parts(PART, tables)
    chosen |= _evals_of(chosen, log, tables)
    with_domains = [*tables, *(each.by_domain for each in likely)]
    domains = log.domains(with_domains)
    for key in log.other_scores(with_domains, Choice(chosen, domains).keys):
        is_an_eval = is_of_an_eval(key) or 2 * len(values_of(key)) <= len(values_of(reward.keys[0]))
        if is_an_eval or _is_more_than_luck(values_of(key)) or SCORES in wishes.metrics:
            chosen[f"{'eval:' * is_an_eval}score:{key}"] = Chosen((key,))
    if wishes.metrics.get("eval") == "":
        chosen = {name: each for name, each in chosen.items() if not name.startswith("eval")}
    further = [key for key in wishes.guarded if key in logged and key not in chosen]
    # A critic's loss must be finite too. A user who names the key of a quantity means that key alone.
    used = {key for name in ("loss", "grad_norm") if name in chosen for key in chosen[name].keys}
    updates = [key for key in logged if update_quantity(key) not in (None, *wishes.metrics) and key not in used]
    chosen |= {f"metric:{key}": Chosen((key,)) for key in further + updates}
    others = [key for each in likely for pattern in each.also_reads for key in filter(Key(pattern).match, logged)]
    return Choice(chosen, domains, likely, others)


def _is_more_than_luck(scores: Sequence[float]) -> bool:
    streaks = (len(list(streak)) for is_off_zero, streak in groupby(scores, bool) if is_off_zero)
    return any(abs(each) >= _LUCKY_SCORE for each in scores) or max(streaks, default=0) > _LUCKY_STEPS


class _Log(NamedTuple):
    logged: Sequence[str]
    seen: Sequence[str]  # in order
    wishes: Wishes
    is_like_a_reward: Callable[[str], bool] = lambda key: True

    def find(self, name: str, tables: Sequence[KeyTable]) -> Chosen | None:
        known = _keys_of(tables, name)
        if (given := self.wishes.metrics.get(name)) is not None:
            units = next((each for each in known if each.match(given)), Key(""))
            return Chosen((given,), units.scale, units.offset) if given in self.logged else None
        for each in known:
            if found := tuple(key for key, _ in self._matches(each)):
                return Chosen(found, each.scale, each.offset, each.is_a_guess)
        return None

    def parts(self, name: str, tables: Sequence[KeyTable]) -> dict[str, Chosen]:
        matches = (each for known in _keys_of(tables, name) for each in self._matches(known))
        return {f"{name}:{found['part']}": Chosen((key,)) for key, found in matches}

    def domains(self, tables: Sequence[KeyTable]) -> dict[str, dict[str, Chosen]]:
        """For each quantity, the first pattern that names any. A user who names its key means that key alone."""
        domains: dict[str, dict[str, Chosen]] = {}
        for name in (name for name in _NAMES if name.partition(":")[0] not in self.wishes.metrics):
            for known in (each for each in _keys_of(tables, name) if "<domain>" in each.pattern):
                for key, found in (matches := list(self._matches(known))):
                    own = domains.setdefault(found["domain"], {})
                    own[name] = Chosen((*(own[name].keys if name in own else ()), key), known.scale, known.offset)
                if matches:
                    break
        return domains

    def other_scores(self, tables: Sequence[KeyTable], used: Collection[str]) -> list[str]:
        """Not the other keys of a quantity of training, which repeat it, nor those that the user passed over."""
        names = {name for table in tables for name in table if name != "eval" or name in self.wishes.metrics}
        known = {key for name in names for each in _keys_of(tables, name) for key, _ in self._matches(each)}
        scores = [key for key in self.wishes.scores_among(self.logged) if key not in used]
        return scores if SCORES in self.wishes.metrics else [key for key in scores if key not in known]

    def _matches(self, known: Key) -> Iterator[tuple[str, re.Match[str]]]:
        for key in self.logged:
            if not (found := known.match(key)) or (known.is_a_guess and not self.is_like_a_reward(key)):
                continue
            if not known.beside or any(self._has_key_like(each.format(key)) for each in known.beside):
                yield key, found

    def _has_key_like(self, start: str) -> bool:
        at = bisect_left(self.seen, start)
        return at < len(self.seen) and self.seen[at].startswith(start)


def _evals_of(chosen: Mapping[str, Chosen], log: _Log, tables: Sequence[KeyTable]) -> dict[str, Chosen]:
    """Those of success, of the parts, and of a reward that the user named."""
    evals = {name: each for name, each in log.parts(EVAL_PART, tables).items() if name.removeprefix("eval:") in chosen}
    for name, each in chosen.items():
        twin = next((key for key in keys.eval_twins(each.keys[0]) if key in log.logged), None)
        if twin and (name == "success" or name.startswith(PART)):
            evals[f"eval:{name}"] = Chosen((twin,))
        elif twin and name == "reward" and "reward" in log.wishes.metrics and "eval" not in log.wishes.metrics:
            evals["eval"] = Chosen((twin,))
    return evals


def unused_scores(seen: Iterable[str], choice: Choice) -> list[str]:
    """The keys that are named like a score and can show no gain, those of evals first."""
    used = replace(choice, series={name: each for name, each in choice.series.items() if "score:" not in name}).keys
    unused = [key for key in seen if key not in used and _LIKE_A_SCORE.match(key)]
    return sorted(unused, key=lambda key: (not is_of_an_eval(key), key.count("/")))


def in_a_list(seen: Collection[str], near: str = "reward") -> str:
    """The keys of a log for a message, with the likeliest first."""
    likely = [*difflib.get_close_matches(near, list(seen)[:2000]), *(key for key in seen if near in key.lower())]
    return first_few(list(dict.fromkeys([*likely, *seen])), _MOST_LISTED, lambda name: quote(name, 100))
