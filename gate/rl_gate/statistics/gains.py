"""Did a series end higher than it began?"""

from dataclasses import replace

from rl_gate.statistics.estimates import Estimate
from rl_gate.statistics.falls import Limits, final_fall
from rl_gate.statistics.series import Series, lengths_up_to


def gain_of(series: Series, alpha: float) -> Estimate:
    """The last third against the first third, and against the first window for a gain that came early."""
    count, third = len(series), series.third
    # A run that fell, as A2C on Ant did, has only what it ended with. Recovery from an early crash is no gain.
    end = count - third, count
    if fall := final_fall(series, Limits(share=0)):
        rounds_since = len(fall.curve[fall.began :].round_starts)
        end = count - min(series.window, rounds_since if series.groups else count - fall.began), count
    starts = {_before_a_crash(series, longest) for longest in (third, series.window)}
    gain = max((series.change((0, each), end, alpha / 2) for each in starts), key=lambda it: it.low)
    late = series.curve.values[end[0] :]
    if 0 < gain.low <= (luck := float(late.max() - late.mean()) / max(len(late) - 1, 1)):
        gain = replace(gain, low=gain.low - luck, working=f"{gain.working}, and {luck:.3g} is one lucky point's")
    # A start that was picked for being high cannot show a loss.
    plain = series.change((0, third), end, alpha / 2)
    return gain if max(gain.low, plain.low) > 0 else plain


def _before_a_crash(series: Series, length: int) -> int:
    """The length of a start: less than this one, if its first points are clearly higher than the whole of it is."""
    levels = {each: series.at_least((0, each), series.noise) for each in lengths_up_to(length)}
    highest = max(levels, key=levels.__getitem__)
    return highest if levels[highest] > (series.mean(0, length) + levels[length]) / 2 else length
