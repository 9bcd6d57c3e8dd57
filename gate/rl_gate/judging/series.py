"""The run over time for the verdict, pooled into few enough points to draw."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rl_gate.checks.catalog import CHECKS
from rl_gate.checks.declaration import Need
from rl_gate.checks.outcome import Measured
from rl_gate.checks.settings import Guard
from rl_gate.evidence.averages import EVAL, eval_of
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.cohort import Cohort, is_scored
from rl_gate.evidence.rewarded import evenly
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.series import Curve
from rl_gate.evidence.table import METRIC, PART, Array, Table
from rl_gate.judging.pooling import Points, Values, bounds_of, ratios, thinned
from rl_gate.judging.run_checks import measured
from rl_gate.policy.policy import Policy
from rl_gate.verdict import FLAGGED, CheckResult, EvalSeries, Extremes, GuardSeries, NamedCurve, Quantity, Series
from rl_gate_tape.text import distinct_labels, printable, shorten

MAX_POINTS = 200
MAX_CHARTED_PARTS = 12
MAX_CHARTED_GUARDS = 4
MAX_NAMED_CURVES = 40
_READ_FOR_A_CURVE = 2_000
_MEASURED_BY = {name: check for check in CHECKS.values() for name in (*check.curves, FLAGGED + check.id)}
_MOST_EVAL_SETS = 4
_READINGS = ("grad_norm", "entropy", "kl", "length")
_ALWAYS_DRAWN = {"reward_mean": "reward", "success_rate": "success", **{name: name for name in _READINGS}}

Value = TypeVar("Value")


class Zoom(NamedTuple):
    points: int = MAX_POINTS
    span: tuple[int, int] | None = None  # the first and last round, or episode from 1


WHOLE_RUN = Zoom()


def quantities_of(checks: Iterable[CheckResult]) -> list[Quantity]:
    """What the findings are about, first those of the checks that block."""
    findings = (finding for check in sorted(checks, key=lambda it: not it.blocks) for finding in check.findings)
    return list(dict.fromkeys(about for finding in findings if (about := finding.about)))


def series_of(
    judged: Candidate, about: Sequence[Quantity] = (), policy: Policy | None = None, zoom: Zoom = WHOLE_RUN
) -> Series:
    """Whatever findings are `about` is drawn too, and so are the policy's guards."""
    if judged.training.size:
        parts, found = judged.training.samples.parts, _of_samples
    elif judged.run.averages:
        parts, found = [it.removeprefix(PART) for it in judged.run.series.names if it.startswith(PART)], _of_means
    else:
        return Series()
    named = [name for name in parts if any(each.curve == PART + printable(name) for each in about)]
    others = [name for name in parts if name not in named][: max(MAX_CHARTED_PARTS - len(named), 0)]
    labelled = _labelled({name: PART + name for name in sorted([*named, *others])})
    if (pooled := found(judged, labelled, zoom)) is None:
        return Series(evals=_evals(judged, named, zoom.points)) if zoom.span else Series()
    points, fields = pooled
    fields |= {name: points.means(judged.curve(name)) for name in _READINGS}
    guards = _charted_guards(judged, policy)
    curves = _ALWAYS_DRAWN | {f"parts:{label}": name for label, name in labelled.items()}
    curves |= {f"guards:{label}": name for label, (name, _) in guards.items()}
    extremes = {key: own for key, name in curves.items() if (own := points.extremes(judged.curve(name)))}
    if flat := points.extremes(judged.curve("flat_groups")):
        extremes["varying_share"] = Extremes(low=_rest_of(flat.high), high=_rest_of(flat.low))
    drawn = {"flat_groups", *map(printable, curves.values())}
    of_findings = _named_curves(judged, policy or Policy(), about, drawn, points, zoom.points)
    return Series(
        **fields,
        first_round=points.firsts.tolist(),
        round=points.lasts.tolist(),
        varying_share=_rest_of(points.means(judged.curve("flat_groups"))),
        guards={
            label: GuardSeries(values=points.means(judged.curve(name)), min=guard.min, max=guard.max)
            for label, (name, guard) in guards.items()
        },
        evals=_evals(judged, named, zoom.points),
        extremes=extremes,
        named=list(islice(of_findings, MAX_NAMED_CURVES)),
    )


def _of_samples(judged: Candidate, parts: Mapping[str, str], zoom: Zoom) -> tuple[Points, dict[str, Any]] | None:
    training = judged.training if zoom.span is None else _within(judged.training, *zoom.span)
    if not training.size:
        return None
    point, points = _points(training, zoom.points)
    samples, scored = training.samples, is_scored(training.samples)

    def total(of_groups: Array) -> Array:
        return np.bincount(point, of_groups, len(points.lasts))

    def total_of(values: Array, counted: Array) -> Array:
        # Parts are single precision. A sum that overflows becomes a gap in the series.
        with np.errstate(over="ignore", invalid="ignore"):
            return total(training.per_group(np.add, values if counted.all() else np.where(counted, values, 0.0)))

    def mean_of(values: Array) -> Values:
        counted = np.isfinite(values)
        return ratios(total_of(values, counted), total(training.count_per_group(counted)))

    scored_sizes = training.count_per_group(scored)
    sizes, counts = total(training.group_sizes), total(scored_sizes)
    means = total_of(samples["reward"], scored) / np.maximum(counts, 1)
    squares = training.per_sample(means[point])
    np.subtract(samples["reward"], squares, out=squares)
    variances = total_of(np.square(squares, out=squares), scored)
    del squares
    rewards, before = judged.scored.samples["reward"], max(zoom.span[0] - 1, 0) if zoom.span else 0
    fields = {
        "episodes": [] if training.grouped else (before + sizes.cumsum()).astype(int).tolist(),
        "samples": counts.astype(int).tolist(),
        "unscored": (sizes - counts).astype(int).tolist(),
        "reward_mean": ratios(means * counts, counts),
        "reward_std": ratios(np.sqrt(variances * counts), counts),
        "parts": {label: mean_of(samples[name]) for label, name in parts.items()},
        "reward_range": (float(rewards.min()), float(rewards.max())) if len(rewards) else None,
        "last_window": None if zoom.span else _last_window(judged, scored),
    }
    if judged.training.has_success:
        successes = training.count_per_group(scored & (samples["success"] == 1))
        fields["success_rate"] = ratios(total(successes), counts)
        fields["success_error"] = _success_error(successes, scored_sizes, point)
    return points, fields


def _of_means(judged: Candidate, parts: Mapping[str, str], zoom: Zoom) -> tuple[Points, dict[str, Any]] | None:
    if (reward := judged.curve("reward")) is None:
        return None
    first, last = zoom.span or (-math.inf, math.inf)
    if not len(steps := reward.rounds[(reward.rounds >= first) & (reward.rounds <= last)]):
        return None
    _, firsts, lasts = bounds_of(steps, zoom.points)
    # A log can give a value in a step that has no reward. It goes with the next point.
    points = Points(firsts, lasts, reach=np.append(firsts[0], lasts[:-1] + 1))
    window = int(reward.rounds[reward.last_window_start]), int(reward.rounds[-1])
    return points, {
        "reward_mean": points.means(reward),
        "success_rate": points.means(judged.curve("success")),
        "parts": {label: points.means(judged.curve(name)) for label, name in parts.items()},
        "last_window": window if reward.window_starts else None,
    }


def _within(training: Cohort, first: int, last: int) -> Cohort:
    if training.grouped:
        rounds = training.of_groups("round")
        is_inside = (rounds >= np.int64(first)) & (rounds <= np.int64(last))
    else:
        is_inside = np.zeros(training.size, bool)
        is_inside[training.in_time_order[max(first - 1, 0) : max(last, 0)]] = True
    return training.where(training.per_sample(is_inside))


def _points(training: Cohort, most: int) -> tuple[Array, Points]:
    """With the point that each group falls in."""
    rounds = training.of_groups("round")
    if training.grouped:
        width, firsts, lasts = bounds_of(training.round_numbers, most)
        return np.searchsorted(training.round_numbers, rounds) // width, Points(firsts, lasts, firsts)
    # Fewer points, as one of a single episode has no spread.
    width, firsts, lasts = bounds_of(rounds[training.in_time_order], most // 4)
    point, positions = np.argsort(training.in_time_order) // width, training.of_groups("position")
    order = np.argsort(positions, kind="stable")
    return point, Points(firsts, lasts, firsts, positions[order], point[order])


def _success_error(successes: Array, sizes: Array, point: Array) -> list[float | None]:
    """A group counts as one draw, as its samples share a task."""
    rates = successes / np.maximum(sizes, 1)
    groups, sums, squares = (np.bincount(point, values) for values in (sizes > 0, rates, rates**2))
    deviations = np.maximum(squares - sums**2 / np.maximum(groups, 1), 0)
    pairs = groups * (groups - 1)
    return ratios(np.sqrt(deviations * pairs), pairs)


def _last_window(judged: Candidate, scored: Array) -> tuple[int, int] | None:
    if not judged.scored.windows:
        return None
    window = judged.scored.last_window
    if judged.training.grouped:
        return window.rounds
    # The axis counts unscored episodes too, and a window does not.
    episodes = np.flatnonzero(scored[judged.training.in_time_order])
    return int(episodes[-len(window.groups)]) + 1, int(episodes[-1]) + 1


def _rest_of(shares: Values) -> Values:
    return [None if share is None else round(1 - share, 6) for share in shares]


def _evals(judged: Candidate, named_parts: Sequence[str], most: int) -> EvalSeries:
    lines = _eval_lines(judged, ["reward", "success", *(PART + each for each in named_parts)])
    versions = thinned(list(lines.values()), most)
    scores = {label: [line.get(version) for version in versions] for label, line in lines.items()}
    return EvalSeries(versions=versions, scores=_labelled(dict(islice(scores.items(), MAX_CHARTED_PARTS))))


def _eval_lines(judged: Candidate, names: Sequence[str]) -> dict[str, dict[int, float | None]]:
    """By label, a score for each version. One that only repeats another is left out."""
    if judged.run.averages:
        curves = {EVAL if name == "reward" else _label(name): judged.curve(eval_of(name)) for name in names}
        return {label: _by_version(curve) for label, curve in curves.items() if curve}
    sets, lines = [] if judged.run.eval_only else judged.eval_sets()[-_MOST_EVAL_SETS:], {}
    for number, own in enumerate(sets, 1):
        drawn: list[dict[int, float | None]] = [{}]
        for name in names:
            if (line := {each.version: float(f"{it.mean:.6g}") for each, it in own.eval_scores(name)}) not in drawn:
                drawn.append(dict(line))
                lines[(f"set {number}, " if len(sets) > 1 else "") + _label(name)] = drawn[-1]
    return lines


def _label(name: str) -> str:
    return name.replace(PART, "part ", 1)


def _by_version(curve: Curve) -> dict[int, float | None]:
    return dict(zip(curve.versions.tolist(), ratios(curve.values, curve.sizes), strict=True))


def _named_curves(
    judged: Candidate, policy: Policy, quantities: Sequence[Quantity], drawn: set[str], points: Points, most: int
) -> Iterator[NamedCurve]:
    """A finding spells a name as it can be printed."""

    @cache
    def of_the_whole(curve: str) -> Measured | None:
        return measured(check := _MEASURED_BY[curve], curve, judged, policy.settings_of(check))

    def measure(own: Candidate, about: Quantity) -> Measured | None:
        """A check that does not run on each domain is not run on each for its charts, as it may read text."""
        if (check := _MEASURED_BY[about.curve]).by_domain:
            return measured(check, about.curve, own, policy.settings_of(check))
        found = of_the_whole(about.curve)
        if found is None or own is judged or callable(found.values):
            return found
        cohort = own.all_evals if about.in_evals else own.training
        kept = np.isin(found.samples["position"][found.rows], cohort.samples["position"])
        return Measured(found.samples, found.rows[kept], found.values[kept])

    for about in quantities:
        own = judged if about.domain is None else {printable(k): v for k, v in judged.domains.items()}.get(about.domain)
        if own is None:
            continue
        name = about.curve
        if name.startswith((PART, METRIC)):
            name = next((each for each in judged.run.series.names if printable(each) == name), name)
        if name in _MEASURED_BY:
            yield from _of_a_check(own, policy, about, partial(measure, own, about), points, most)
        elif about.in_evals:
            if about.domain is not None and len(judged.domains) != 1:
                yield from (_of_evals(about, line, most) for line in list(_eval_lines(own, [name]).values())[-1:])
        elif not (about.curve in drawn and (own is judged or own.repeats_training)) and (curve := own.curve(name)):
            yield NamedCurve(about=about, values=points.means(curve), extremes=points.extremes(curve))


def _of_evals(about: Quantity, line: dict[int, float | None], most: int) -> NamedCurve:
    versions = thinned([line], most)
    return NamedCurve(about=about, values=[line[each] for each in versions], versions=versions)


def _of_a_check(
    judged: Candidate,
    policy: Policy,
    about: Quantity,
    measure: Callable[[], Measured | None],
    points: Points,
    most: int,
) -> Iterator[NamedCurve]:
    check = _MEASURED_BY[about.curve]
    # A zoom must not run the check again. An audit can change while the run does not.
    known = {} if Need.AUDIT in check.needs else judged.run.derived(_curves_of_checks)
    if (curve := known.get(key := (about, judged.version, repr(policy.settings_of(check))))) is None:
        found = measure()
        if found is None or not len(found.rows):
            return
        samples, rows, values = found
        in_time = np.argsort(samples["round"][rows], kind="stable")
        if callable(values):
            rows = _to_read(samples["round"], rows[in_time], points)
            kept = {row: values(answer) for row, answer in judged.run.read_answers(samples, rows)}
            curve = _curve_of(judged, samples, rows, np.array([kept[row] for row in rows.tolist()]))
            # A round of which few answers were read has no extremes of its own.
            yield NamedCurve(about=about, values=points.means(curve))
            return
        curve = _curve_of(judged, samples, rows[in_time], values[in_time])
        curve = known[key] = curve.by_round if judged.training.grouped and not about.in_evals else curve
    if about.in_evals:
        versions, at = np.unique(curve.versions, return_inverse=True)
        means = ratios(np.bincount(at, curve.values), np.bincount(at))
        yield _of_evals(about, dict(zip(versions.tolist(), means, strict=True)), most)
    else:
        yield NamedCurve(about=about, values=points.means(curve), extremes=points.extremes(curve))


def _curves_of_checks(_: Evidence) -> dict[object, Curve]:
    return {}


def _curve_of(judged: Candidate, samples: Table, rows: Array, values: Array) -> Curve:
    places = (samples[name][rows] for name in ("island", "round", "version", "position", "task"))
    return Curve("group" if judged.training.grouped else "episode", values.astype(float), np.ones(len(rows)), *places)


def _to_read(rounds: Array, rows: Array, points: Points) -> Array:
    """As many for each point, of rows in time order. So a stretch shows more than the whole run does."""
    in_order = rounds[rows]
    spans = dict.fromkeys(
        zip(in_order.searchsorted(points.firsts), in_order.searchsorted(points.lasts, "right"), strict=True)
    )
    most = max(_READ_FOR_A_CURVE // len(spans), 2)
    chosen: Array = rows[np.unique(np.concatenate([evenly(np.arange(start, end), most) for start, end in spans]))]
    return chosen


def _charted_guards(judged: Candidate, policy: Policy | None) -> dict[str, tuple[str, Guard]]:
    """By label, each with the name of its curve. Those that are broken come first."""
    guards = policy.guards.items() if policy else ()
    guarded = {name: (found[0], guard) for name, guard in guards if (found := judged.run.series.called(name))}
    broken_first = sorted(guarded.items(), key=lambda each: _is_kept(judged.curve(each[1][0]), each[1][1]))
    return _labelled(dict(broken_first[:MAX_CHARTED_GUARDS]))


def _is_kept(curve: Curve | None, guard: Guard) -> bool:
    """At the end of the run."""
    lowest, highest = -math.inf if guard.min is None else guard.min, math.inf if guard.max is None else guard.max
    return curve is not None and lowest <= curve[curve.last_window_start :].mean <= highest


def _labelled(by_name: Mapping[str, Value]) -> dict[str, Value]:
    return dict(zip(distinct_labels(map(shorten, by_name)), by_name.values(), strict=True))
