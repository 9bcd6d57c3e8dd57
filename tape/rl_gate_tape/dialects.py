"""What a dialect can say that format 1 has no event for. These exist in memory only, never on a tape."""

from rl_gate_tape.events import Count, Event, Metric, Version


class Tally(Event):
    """An engine's own account of a training round. Several for one round add up.

    `lines`, `groups`, `reward_mean` and `ids_sha256` describe the trained samples, so they bind only a round
    that lists just those. Any other round has at least `episodes` samples.
    """

    round: Version
    lines: Count | None = None
    groups: Count | None = None
    episodes: Count | None = None
    reward_mean: Metric | None = None
    ids_sha256: str | None = None  # of the sorted ids, one to a line
    id_format: str | None = None  # how an id is spelt, with {group} and {index}
    line_cap: int | None = None
    truncated_share: Metric | None = None
    grad_norm: Metric | None = None
    lr: Metric | None = None
    loss: Metric | None = None
    kl: Metric | None = None
    entropy: Metric | None = None
    logprob_gap: Metric | None = None
    remedy_without_samples: str | None = None
    means: dict[str, Metric] | None = None  # by the name of a series, from a log that has nothing but averages


class LogDescription(Event):
    """Says that the run is known from a log of step averages, and what reading the log found."""

    keys: dict[str, str]  # by the name of a series: what the log calls it
    notes: tuple[str, ...] = ()
    restarts: tuple[Version, ...] = ()
    gaps: tuple[tuple[Version, Version], ...] = ()  # the first and last step of each
    every_step: bool = False  # whether each row is of one step
    unfinished: bool = False
    planned_steps: Count | None = None


class Reopened(Event):
    """A new writer took over here, so the line before may have been torn by a crash."""
