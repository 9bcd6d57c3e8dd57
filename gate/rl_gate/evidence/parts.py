"""What each reward part does to the reward. Tapes do not record weights, so they are fitted to the samples."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from rl_gate.evidence.table import PART, Array, Table

_MOST_ROWS = 20_000
# Parts are stored in single precision.
_ROUNDING = 1e-4
# A fitted weight within this many standard errors of 0 counts as none.
_STANDARD_ERRORS = 3


class PartRole(NamedTuple):
    is_pass_fail: bool  # it has two values, of which the higher is positive, as 0 and 1 or -1 and 1
    lowest: float
    direction: int | None  # 1 if it adds to the reward, -1 for a penalty, 0 if it has no weight, None if it is constant
    weight: float | None  # known where the reward is exactly a weighted sum of parts that vary independently


def part_roles(scored: Table) -> Mapping[str, PartRole]:
    names = [name for name in scored.parts if np.isfinite(scored[PART + name]).any()]
    if not names:
        return MappingProxyType({})
    rows = _rows_to_fit(scored, names)
    reward = scored["reward"][rows]
    columns = {name: np.nan_to_num(scored[PART + name][rows].astype(float), nan=0, posinf=0) for name in names}
    columns = {name: column for name, column in columns.items() if np.ptp(column)}
    totals = [name for name, column in columns.items() if np.ptp(column - reward) <= _ROUNDING * reward.std()]
    others = {name: column for name, column in columns.items() if name not in totals}
    fitted, is_exact = _fit(others, reward, np.zeros(len(rows), int))
    if totals and is_exact:  # The engine lists the total beside its parts.
        fitted |= dict.fromkeys(totals, (1, None))
    elif totals:
        fitted = dict.fromkeys(others, (0, 0.0)) | dict.fromkeys(totals, (1, 1.0 if len(totals) == 1 else None))
    elif not is_exact:
        # Over a run, everything goes with everything else that changes. Within a round it does not.
        fitted |= _fit(others, reward, np.unique(scored["round"][rows], return_inverse=True)[1])[0]
    roles = {name: PartRole(*_scale_of(scored[PART + name]), *fitted.get(name, (None, None))) for name in names}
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


def _scale_of(column: Array) -> tuple[bool, float]:
    lowest, highest = _extremes(column)
    has_two_values = ((column == lowest) | (column == highest) | ~np.isfinite(column)).all()
    return bool(highest > 0 and has_two_values), float(lowest)


def _fit(columns: dict[str, Array], reward: Array, blocks: Array) -> tuple[dict[str, tuple[int, float | None]], bool]:
    """Each part's direction and weight, from differences within blocks. Also whether they explain the whole reward."""

    def centred(values: Array) -> Array:
        differences: Array = values - (np.bincount(blocks, values) / np.bincount(blocks))[blocks]
        return differences

    columns = {name: own for name, each in columns.items() if (own := centred(each)).std() > 1e-9 * each.std()}
    reward = centred(reward)
    if not columns or not reward.std():
        return {}, False
    sizes = np.array([column.std() for column in columns.values()])
    matrix = np.stack(list(columns.values()), axis=1) / sizes
    products = matrix.T @ matrix
    inverse = np.linalg.pinv(products, 1e-9, hermitian=True)
    effects = inverse @ (matrix.T @ reward)
    left, rounding = float((reward - matrix @ effects).std()), _ROUNDING * float(reward.std())
    effects[np.abs(effects) <= np.maximum(_STANDARD_ERRORS * left * np.sqrt(np.abs(np.diag(inverse))), rounding)] = 0
    is_known = left <= rounding and np.linalg.matrix_rank(products, 1e-6) == len(columns)
    pairs = zip(np.sign(effects).tolist(), (effects / sizes).tolist(), strict=True)
    fitted = [(int(sign), weight if is_known else None) for sign, weight in pairs]
    return dict(zip(columns, fitted, strict=True)), left <= rounding
