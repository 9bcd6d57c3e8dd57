"""What each reward part does to the reward. Tapes do not record weights, so they are fitted to the samples."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from rl_gate.evidence.table import PART, Array, Table

_MOST_ROWS = 20_000
# Parts are stored in single precision.
_ROUNDING = 1e-4


class PartRole(NamedTuple):
    is_pass_fail: bool  # either 0 or one positive value
    direction: int | None  # 1 if it adds to the reward, -1 for a penalty, 0 if it has no weight, None if it is constant
    weight: float | None  # known where the reward is exactly a weighted sum of parts that vary independently


def part_roles(scored: Table) -> Mapping[str, PartRole]:
    names = [name for name in scored.parts if np.isfinite(scored[PART + name]).any()]
    if not names:
        return MappingProxyType({})
    rows = _rows_to_fit(scored, names)
    reward = scored["reward"][rows] - scored["reward"][rows].mean()
    columns = {name: np.nan_to_num(scored[PART + name][rows].astype(float), nan=0, posinf=0) for name in names}
    columns = {name: column - column.mean() for name, column in columns.items() if np.ptp(column)}
    # An engine may list the total among the parts, and it would leave the others nothing to explain.
    totals = [name for name, column in columns.items() if np.abs(column - reward).max() <= _ROUNDING * reward.std()]
    fitted = _fit({name: column for name, column in columns.items() if name not in totals}, reward, is_whole=not totals)
    if len(totals) == 1 and np.isin(scored[PART + totals[0]][rows], _extremes(scored[PART + totals[0]][rows])).all():
        fitted = _fit(columns, reward, is_whole=True)  # One pass-or-fail part is the whole reward.
    fitted = dict.fromkeys(totals, (1, None)) | fitted
    roles = {name: PartRole(_is_pass_fail(scored[PART + name]), *fitted.get(name, (None, None))) for name in names}
    return MappingProxyType(roles)


def _rows_to_fit(scored: Table, names: list[str]) -> Array:
    """Evenly spread, and with each part's extremes, so that a rare value is not missed."""
    rows = [np.arange(0, scored.size, scored.size // _MOST_ROWS | 1)]
    if len(rows[0]) < scored.size:
        for name in names:
            column = scored[PART + name]
            rows += [np.flatnonzero(column == value)[:20] for value in _extremes(column)]
    return np.unique(np.concatenate(rows))


def _extremes(column: Array) -> tuple[float, float]:
    known = column[np.isfinite(column)]
    return (known.min(), known.max()) if len(known) else (0, 0)


def _is_pass_fail(column: Array) -> bool:
    highest = _extremes(column)[1]
    return bool(highest > 0 and ((column == 0) | (column == highest) | ~np.isfinite(column)).all())


def _fit(columns: dict[str, Array], reward: Array, *, is_whole: bool) -> dict[str, tuple[int, float | None]]:
    if not columns or not reward.std():
        return {}
    sizes = np.array([column.std() for column in columns.values()])
    matrix = np.stack(list(columns.values()), axis=1) / sizes
    products = matrix.T @ matrix
    inverse = np.linalg.pinv(products, 1e-9, hermitian=True)
    effects = inverse @ (matrix.T @ reward)
    left = float((reward - matrix @ effects).std())
    noise = np.maximum(3 * left * np.sqrt(np.diag(inverse)), _ROUNDING * reward.std())
    is_exact = is_whole and left <= _ROUNDING * reward.std() and np.linalg.matrix_rank(products, 1e-6) == len(columns)
    return {
        name: (int(np.sign(effect)), effect / size if is_exact else None)
        if abs(effect) > bar
        else (0, 0.0 if is_exact else None)
        for name, effect, size, bar in zip(columns, effects.tolist(), sizes.tolist(), noise.tolist(), strict=True)
    }
