"""The series of the verdict, for a run that is known only by the averages of its steps."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rl_gate.evidence.averages import EVAL
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.series import Curve
from rl_gate.evidence.table import PART
from rl_gate.statistics.points import MAX_CHARTED_PARTS, MAX_POINTS, Bounds, charted_guards, labelled, ratios
from rl_gate.verdict import EvalSeries, Series
from rl_gate_tape.text import printable


def series_of_means(judged: Candidate, named_parts: Sequence[str], guards: Mapping[str, Bounds]) -> Series:
    if (reward := judged.curve("reward")) is None:
        return Series()
    width = math.ceil(len(reward) / MAX_POINTS)
    firsts = reward.rounds[::width]
    lasts = reward.rounds[np.minimum(np.arange(len(firsts)) * width + width, len(reward)) - 1]

    def pooled(name: str) -> list[float | None]:
        if (curve := judged.curve(name)) is None:
            return []
        point, finite = lasts.searchsorted(curve.rounds).clip(max=len(lasts) - 1), np.isfinite(curve.values)
        return ratios(*(np.bincount(point, each, len(lasts)) for each in (np.where(finite, curve.values, 0), finite)))

    parts = [name.removeprefix(PART) for name in judged.run.series.names if name.startswith(PART)]
    named = [name for name in parts if printable(name) in named_parts]
    others = [name for name in parts if name not in named][: max(MAX_CHARTED_PARTS - len(named), 0)]
    window = int(reward.rounds[reward.last_window_start]), int(reward.rounds[-1])
    return Series(
        first_round=firsts.tolist(),
        round=lasts.tolist(),
        reward_mean=pooled("reward"),
        success_rate=pooled("success"),
        varying_share=[None if flat is None else round(1 - flat, 6) for flat in pooled("flat_groups")],
        grad_norm=pooled("grad_norm"),
        entropy=pooled("entropy"),
        kl=pooled("kl"),
        length=pooled("length"),
        parts=labelled({name: pooled(PART + name) for name in sorted([*named, *others])}),
        guards=charted_guards(judged, guards, pooled),
        evals=_evals(judged, named),
        last_window=window if reward.window_starts else None,
    )


def _evals(judged: Candidate, named_parts: Sequence[str]) -> EvalSeries:
    names = {"eval": EVAL, "success": f"{EVAL}:success"} | {f"part {it}": f"{EVAL}:{PART}{it}" for it in named_parts}
    lines = {label: _by_version(curve) for label, name in names.items() if (curve := judged.curve(name))}
    versions = sorted({version for line in lines.values() for version in line})
    versions = versions[:: -math.ceil(len(versions) / MAX_POINTS) or -1][::-1]
    scores = {label: [line.get(version) for version in versions] for label, line in lines.items()}
    return EvalSeries(versions=versions, scores=labelled(scores))


def _by_version(curve: Curve) -> dict[int, float | None]:
    return dict(zip(curve.versions.tolist(), ratios(curve.values, curve.sizes), strict=True))
